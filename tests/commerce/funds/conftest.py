import pytest

from tests.commerce.funds.fund_harness import FundHarness


@pytest.fixture
async def fund_harness(harness, stripe):
    return await FundHarness(harness, stripe).create_fund()
