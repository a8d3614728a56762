"""Stored money keeps its exponent when the installed ISO 4217 list changes."""

from unittest.mock import patch

import pytest

from ledgerhook.processor.base.currencies import EXPONENTS, LISTED_EXPONENTS, format_amount
from ledgerhook.processor.startup import open_checked_services


@pytest.fixture(autouse=True)
def restore_exponents():
    with patch.dict(EXPONENTS), patch.dict(LISTED_EXPONENTS):
        yield


async def restart_with_list(harness, **exponents):
    """Start up with the list changed by `exponents`, where None drops a code."""
    listed_items = (LISTED_EXPONENTS | exponents).items()
    for mapping in (LISTED_EXPONENTS, EXPONENTS):
        mapping.clear()
        mapping.update(item for item in listed_items if item[1] is not None)
    async with open_checked_services(harness.services.settings):
        pass


@pytest.mark.parametrize("listed_exponent", [None, 2])
async def test_a_used_currency_stays_usable_with_its_exponent(harness, stripe, listed_exponent):
    order = await harness.create_order(5000, "topup", currency="JPY")
    payment = await harness.pay_order(stripe, order)
    for _ in range(2):
        await restart_with_list(harness, JPY=listed_exponent)

    await harness.post("/customers/ann/withdrawals", {"currency": "JPY", "amount_minor": 1000})
    await harness.post(f"/payments/{payment['id']}/refunds", {"amount_minor": 500, "reason": "1"})
    await harness.drain_queues()
    assert (await harness.get_wallet(currency="JPY"))["available_minor"] == 3500
    assert (await harness.get_balances("JPY"))["provider_clearing"] == 4500
    assert format_amount(5000, "JPY") == "5,000 JPY"


async def test_an_unused_currency_follows_the_list_and_a_new_one_is_stored(harness):
    await restart_with_list(harness, JPY=None, USD=3, ZZA=1)
    await harness.get("/customers/ann/wallets/JPY", expected_status=422)
    await harness.credit_wallet(10, currency="ZZA")
    await restart_with_list(harness, ZZA=None)
    assert (EXPONENTS["USD"], EXPONENTS["ZZA"]) == (3, 1)
