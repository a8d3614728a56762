"""The number of load rounds of a command does not depend on the number of rows that it reads."""

import pytest

from ledgerhook.processor.infrastructure.db import database
from tests.commerce.support import buy_plan, get_subscription, put_plan, refund_and_drain

ROW_COUNT = 21


@pytest.fixture(autouse=True)
def limit_load_rounds(monkeypatch):
    monkeypatch.setattr(database, "MAX_LOAD_ROUNDS", ROW_COUNT - 1)


async def create_unpaid_addon_orders(harness, stripe):
    """Create a subscription with `ROW_COUNT` unpaid add-on orders, and return its order."""
    await put_plan(harness)
    await harness.put("/addons/seats", {"prices": {"EUR": 300}, "period_days": 30})
    order = await buy_plan(harness)
    await harness.pay_order(stripe, order)
    for _ in range(ROW_COUNT):
        await buy_plan(harness, "addon", None, addon="seats")
    return order


async def test_a_refund_cancels_any_number_of_unpaid_addon_orders(harness, stripe):
    order = await create_unpaid_addon_orders(harness, stripe)
    await refund_and_drain(harness, order)
    assert (await get_subscription(harness))["status"] == "revoked"
    assert await harness.count_rows("orders WHERE state = 'cancelled'") == ROW_COUNT


async def test_an_order_expires_any_number_of_overdue_orders(harness, stripe):
    await create_unpaid_addon_orders(harness, stripe)
    harness.advance_clock(days=2)
    await buy_plan(harness, "extension")
    assert await harness.count_rows("orders WHERE state = 'expired'") == ROW_COUNT


async def test_wallets_are_listed_in_any_number_of_currencies(harness):
    currencies = (
        "AUD BRL CAD CHF CNY CZK DKK EUR GBP HKD ILS INR JPY MXN NOK NZD PLN SEK SGD USD ZAR"
    )
    for currency in currencies.split():
        await harness.credit_wallet(100, currency=currency)
    assert len(await harness.list_resources("/customers/ann/wallets")) == ROW_COUNT
