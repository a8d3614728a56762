"""Effects of refunds and lost disputes on entitlements, and refund limits after a plan change."""

import pytest

from tests.commerce.support import (
    adopt_payment,
    buy_plan,
    create_subscription,
    enable_renewal,
    get_purchase_error_code,
    get_remaining_days,
    get_subscription,
    list_event_types,
    put_plan,
    refund_and_drain,
)


async def get_refundable_minor(harness, order):
    excessive_refund = {"reason": "a test", "amount_minor": 10**6}
    error = await harness.post(
        f"/orders/{order['id']}/refunds", excessive_refund, expected_status=409
    )
    return error["refundable_minor"]


async def test_only_a_full_refund_removes_its_period_and_reschedules_later_periods(harness):
    await put_plan(harness)
    first_order = await create_subscription(harness, 2000)
    second_order = await buy_plan(harness, "extension")
    harness.advance_clock(days=10)
    await refund_and_drain(harness, first_order, amount_minor=999)
    assert await get_remaining_days(harness) == 50
    await refund_and_drain(harness, first_order)
    assert await get_remaining_days(harness) == 30
    await refund_and_drain(harness, second_order)
    assert (await get_subscription(harness))["status"] == "revoked"
    assert await list_event_types(harness, "entitlement") == [
        "started",
        "extended",
        "shortened",
        "revoked",
    ]


async def test_a_lost_dispute_revokes_the_subscription_and_stops_its_renewal(harness, stripe):
    await put_plan(harness)
    order = await buy_plan(harness)
    payment = await harness.pay_order(stripe, order)
    await enable_renewal(harness, order)
    dispute = stripe.open_dispute(payment["provider_reference"])
    await harness.deliver_webhooks(*dispute, *stripe.lose_dispute(dispute.id))
    assert (await get_subscription(harness))["status"] == "revoked"
    assert await list_event_types(harness, "renewal") == ["enabled", "stopped"]


async def test_time_credited_to_an_upgrade_is_not_refundable(harness, stripe):
    await put_plan(harness)
    await put_plan(harness, "pro", 3000)
    original_order = await create_subscription(harness)
    harness.advance_clock(days=12, minutes=-5)
    upgrade = await buy_plan(harness, "upgrade", "pro", apply="now")
    assert (upgrade["discount_minor"], await get_refundable_minor(harness, original_order)) == (
        600,
        400,
    )
    assert (
        await get_purchase_error_code(harness, "upgrade", "pro", apply="now")
        == "plan_change_pending"
    )
    _, deliveries = await adopt_payment(harness, stripe, upgrade)

    harness.advance_clock(days=2)
    await harness.run_maintenance_tasks("expire_orders")
    assert await get_refundable_minor(harness, original_order) == 1000
    await harness.deliver_webhooks(*deliveries)
    assert ((await get_subscription(harness))["plan"], await get_remaining_days(harness)) == (
        "pro",
        29,
    )
    assert await get_refundable_minor(harness, original_order) == 467

    await refund_and_drain(harness, upgrade)
    assert await get_remaining_days(harness) == 5
    assert await get_refundable_minor(harness, original_order) == 1000


async def test_a_late_upgrade_does_not_settle_once_its_discount_was_refunded(harness, stripe):
    await put_plan(harness)
    await put_plan(harness, "pro", 3000)
    original_order = await create_subscription(harness)
    payment = await harness.create_checkout(await buy_plan(harness, "upgrade", "pro", apply="now"))
    harness.advance_clock(days=2)
    await harness.run_maintenance_tasks("expire_orders")
    await refund_and_drain(harness, original_order, amount_minor=500)
    await harness.deliver_webhooks(stripe.pay_checkout(payment["checkout_url"])[0])
    assert (await harness.reload_resource(payment))["classification"] == "unfulfillable"


async def test_immediate_downgrade_converts_value_above_the_new_price_into_time(harness):
    await put_plan(harness, prices={"EUR": 1000})
    await put_plan(harness, "mini", prices={"EUR": 300, "USD": 300})
    original_order = await create_subscription(harness)
    error_code = await get_purchase_error_code(
        harness, "downgrade", "mini", apply="now", currency="USD", expected_status=422
    )
    assert error_code == "currency_mismatch"
    assert (await buy_plan(harness, "downgrade", "mini", apply="now"))["state"] == "paid"
    assert await get_remaining_days(harness) == 100
    assert await get_refundable_minor(harness, original_order) == 0


@pytest.mark.parametrize("upgrade_plans", [["pro"], ["plus", "pro"]])
async def test_lost_dispute_revokes_the_upgrade_time_funded_by_its_payment(
    harness, stripe, upgrade_plans
):
    for plan, price_minor in {"basic": 1000, "plus": 1500, "pro": 3000}.items():
        await put_plan(harness, plan, price_minor)
    payment = await harness.pay_order(stripe, await buy_plan(harness))
    await harness.credit_wallet(2000)
    for plan in upgrade_plans:
        await buy_plan(harness, "upgrade", plan, apply="now")

    dispute = stripe.open_dispute(payment["provider_reference"])
    await harness.deliver_webhooks(*dispute, *stripe.lose_dispute(dispute.id))
    assert ((await get_subscription(harness))["plan"], await get_remaining_days(harness)) == (
        "pro",
        20,
    )
    await put_plan(harness, "max", 9000)
    assert (await buy_plan(harness, "upgrade", "max", apply="now"))["discount_minor"] == 2000


async def test_refunding_chained_upgrades_releases_all_proration_credit(harness):
    for plan, price_minor in {"basic": 1000, "plus": 1500, "pro": 3000}.items():
        await put_plan(harness, plan, price_minor)
    first_order = await create_subscription(harness, 3000)
    second_order, last_order = [
        await buy_plan(harness, "upgrade", plan, apply="now") for plan in ("plus", "pro")
    ]
    await refund_and_drain(harness, last_order)
    await refund_and_drain(harness, second_order)
    assert await get_refundable_minor(harness, first_order) == 1000
