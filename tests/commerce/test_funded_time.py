"""Paid time keeps its value through plan changes, and lasts only while it stays paid."""

from datetime import timedelta
from functools import partial
from importlib.resources import files

import pytest

from ledgerhook.processor.commerce.imports.items import Subscription, import_item
from tests.commerce.support import (
    adopt_payment,
    buy_plan,
    get_remaining_days,
    get_subscription,
    issue_access_code,
    put_plan,
    redeem_code,
    refund_and_drain,
)
from tests.support import open_connection


@pytest.fixture(autouse=True)
async def put_plans(harness):
    for plan, price_minor in {"basic": 3000, "plus": 4500, "pro": 6000, "free": 0}.items():
        await put_plan(harness, plan, price_minor)


async def pay_order(harness, stripe, order):
    """Pay `order`, and return Stripe's id of the payment."""
    _, deliveries = await adopt_payment(harness, stripe, order)
    await harness.deliver_webhooks(deliveries[0])
    return deliveries.id


async def lose_dispute(harness, stripe, payment_reference, amount_minor=None):
    dispute = stripe.open_dispute(payment_reference, amount_minor)
    await harness.deliver_webhooks(stripe.lose_dispute(dispute.id)[-1])
    return dispute.id


async def list_period_plans(harness):
    return [period["code"] for period in (await get_subscription(harness))["periods"]]


async def test_a_year_keeps_its_value_through_changes_to_cheaper_plans(harness, stripe):
    await put_plan(harness, "year", 36500, period_days=365)
    await put_plan(harness, "second-year", 36500, period_days=365)
    await put_plan(harness, "month", 1500)
    payment_reference = await pay_order(harness, stripe, await buy_plan(harness, plan="year"))
    for plan in ("second-year", "month"):
        await buy_plan(harness, "downgrade", plan, apply="now")
    assert (await list_period_plans(harness), await get_remaining_days(harness)) == (["month"], 730)
    await buy_plan(harness, "downgrade", "free", apply="now")
    assert await list_period_plans(harness) == ["free", "month"]
    await lose_dispute(harness, stripe, payment_reference)
    assert await list_period_plans(harness) == ["free"]


@pytest.mark.parametrize(("outcome", "expected_days"), [("win_dispute", 30), ("lose_dispute", 15)])
async def test_disputed_time_is_traded_in_and_follows_the_outcome(
    harness, stripe, outcome, expected_days
):
    dispute = stripe.open_dispute(await pay_order(harness, stripe, await buy_plan(harness)))
    await harness.deliver_webhooks(*stripe.withdraw_dispute_funds(dispute.id))
    upgrade = await buy_plan(harness, "upgrade", "pro", apply="now")
    assert upgrade["discount_minor"] == 3000
    await pay_order(harness, stripe, upgrade)
    await harness.deliver_webhooks(*getattr(stripe, outcome)(dispute.id))
    assert await get_remaining_days(harness) == expected_days


async def test_a_dispute_won_after_it_was_lost_restores_the_removed_time(harness, stripe):
    payment_reference = await pay_order(harness, stripe, await buy_plan(harness))
    harness.advance_clock(days=10)
    dispute_id = await lose_dispute(harness, stripe, payment_reference)
    harness.advance_clock(days=60)
    await harness.deliver_webhooks(*stripe.win_dispute(dispute_id))
    assert (await get_subscription(harness))["status"] == "active"
    assert await get_remaining_days(harness) == 20


async def test_a_failed_refund_restores_time_to_the_subscription_that_took_the_slot(
    harness, stripe
):
    order = await buy_plan(harness)
    await pay_order(harness, stripe, order)
    await refund_and_drain(harness, order)
    await pay_order(harness, stripe, await buy_plan(harness, plan="pro"))
    await harness.deliver_webhooks(*stripe.fail_refund(*stripe.refunds))
    (subscription,) = await harness.list_resources("/entitlements?status=active")
    assert [period["code"] for period in subscription["periods"]] == ["pro", "basic"]


async def test_a_lost_dispute_leaves_the_time_that_the_wallet_paid_for(harness, stripe):
    await harness.credit_wallet(2000, cash=True)
    await lose_dispute(harness, stripe, await pay_order(harness, stripe, await buy_plan(harness)))
    assert await get_remaining_days(harness) == 20


async def test_an_unpaid_upgrade_loses_the_value_of_an_indirectly_replaced_payment(harness, stripe):
    payment_reference = await pay_order(harness, stripe, await buy_plan(harness))
    await pay_order(harness, stripe, await buy_plan(harness, "upgrade", "plus", apply="now"))
    upgrade = await buy_plan(harness, "upgrade", "pro", apply="now")
    await lose_dispute(harness, stripe, payment_reference)
    await pay_order(harness, stripe, upgrade)
    assert (await list_period_plans(harness), await get_remaining_days(harness)) == (["pro"], 15)


@pytest.mark.parametrize("expires_in_seconds", [60, 30 * 86400])
async def test_an_upgrade_is_shortened_by_the_time_used_before_its_payment(
    harness, stripe, expires_in_seconds
):
    await pay_order(harness, stripe, await buy_plan(harness))
    upgrade = await buy_plan(
        harness, "upgrade", "pro", apply="now", expires_in_seconds=expires_in_seconds
    )
    _, deliveries = await adopt_payment(harness, stripe, upgrade)
    harness.advance_clock(days=20)
    await harness.run_maintenance_tasks("expire_orders")
    await harness.deliver_webhooks(deliveries[0])
    assert (await list_period_plans(harness), await get_remaining_days(harness)) == (["pro"], 20)


async def test_a_partial_refund_at_the_provider_revokes_traded_in_time(harness, stripe):
    payment_reference = await pay_order(harness, stripe, await buy_plan(harness))
    await pay_order(harness, stripe, await buy_plan(harness, "upgrade", "pro", apply="now"))
    await harness.deliver_webhooks(*stripe.create_dashboard_refund(payment_reference, 2000))
    assert await get_remaining_days(harness) == 20


async def test_imported_time_is_traded_in_at_its_price_and_never_becomes_cash(harness):
    item = Subscription("ann", "basic", None, harness.db.clock() + timedelta(days=300))
    await harness.db.commit_command(partial(import_item, item))
    await put_plan(harness, "basic", 9000)
    upgrade = await buy_plan(harness, "upgrade", "pro", apply="now")
    await refund_and_drain(harness, upgrade)
    assert (await list_period_plans(harness), await get_remaining_days(harness)) == (["pro"], 150)
    assert await harness.get_balances() == {}


async def test_an_extension_precedes_the_free_time_that_a_plan_change_deferred(harness):
    await redeem_code(harness, await issue_access_code(harness, days=300))
    await harness.credit_wallet(12000)
    await buy_plan(harness, "upgrade", "pro", apply="now")
    await buy_plan(harness, "extension", None)
    assert await list_period_plans(harness) == ["pro", "pro", "basic"]


async def test_a_gift_follows_its_payment_before_and_after_redemption(harness, stripe):
    gift = await buy_plan(harness, "gift", customer_id="bob")
    payment_reference = await pay_order(harness, stripe, gift)
    code = (await harness.post(f"/orders/{gift['id']}/gift-code"))["code"]
    dispute_id = await lose_dispute(harness, stripe, payment_reference)
    assert (await redeem_code(harness, code, expected_status=409))["code"] == "code_revoked"
    await harness.deliver_webhooks(*stripe.win_dispute(dispute_id))
    await lose_dispute(harness, stripe, payment_reference, 1000)
    await redeem_code(harness, code)
    assert await get_remaining_days(harness) == 20
    await pay_order(harness, stripe, await buy_plan(harness, "upgrade", "pro", apply="now"))
    await lose_dispute(harness, stripe, payment_reference, 2000)
    assert (await list_period_plans(harness), await get_remaining_days(harness)) == (["pro"], 20)


async def test_a_period_stored_without_shares_follows_its_traded_in_payments(harness, stripe):
    """Release 0.1.0 stores only `carried_minor`, and names only the directly replaced orders."""
    first_order = await buy_plan(harness)
    payment_reference = await pay_order(harness, stripe, first_order)
    await harness.credit_wallet(3000)
    for plan in ("plus", "pro"):
        upgrade = await buy_plan(harness, "upgrade", plan, apply="now")
    await harness.execute_sql("UPDATE entitlements SET schedule = schedule #- '{0,shares}'")
    await harness.execute_sql(
        "UPDATE orders SET terms = terms #- ARRAY['replaces', $1] WHERE id = $2",
        first_order["id"],
        upgrade["id"],
    )
    await lose_dispute(harness, stripe, payment_reference)
    assert await get_remaining_days(harness) == 15


async def test_the_migration_recovers_the_time_that_an_earlier_reversal_removed(harness, stripe):
    payment_reference = await pay_order(harness, stripe, await buy_plan(harness))
    harness.advance_clock(days=10)
    dispute_id = await lose_dispute(harness, stripe, payment_reference)
    migration_sql = files("ledgerhook.sql").joinpath("migrations/018_revoked_time.sql").read_text()
    async with open_connection(harness) as conn:
        await conn.execute(f"DROP TABLE revoked_time; {migration_sql}")
    await harness.deliver_webhooks(*stripe.win_dispute(dispute_id))
    assert await get_remaining_days(harness) == 20
