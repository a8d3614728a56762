"""Automatic subscription renewal."""

import asyncpg
import pytest

from tests.commerce.support import (
    advance_clock_and_renew,
    buy_plan,
    create_subscription,
    enable_renewal,
    get_remaining_days,
    list_event_types,
    put_plan,
)
from tests.fakes.base import Fault

RENEWAL_ORDERS = "orders WHERE operation = 'renewal'"


@pytest.fixture
async def card_renewal_path(harness, stripe):
    """The API path of a renewal that charges a saved card."""
    await put_plan(harness)
    await harness.post("/providers/stripe/check")
    await harness.post("/customers/ann/consents", {"provider": "stripe", "terms": "Terms"})
    order = await buy_plan(harness)
    payment = await harness.create_checkout(order, save_method=True)
    await harness.deliver_webhooks(*reversed(stripe.pay_checkout(payment["checkout_url"])))
    await enable_renewal(harness, order, provider="stripe")
    return f"/entitlements/{order['entitlement_id']}/renewal"


async def test_wallet_renewal_starts_three_days_before_expiry_and_retries_at_intervals(harness):
    await put_plan(harness)
    await enable_renewal(harness, await create_subscription(harness))
    await advance_clock_and_renew(harness, days=26, hours=23)
    await advance_clock_and_renew(harness, hours=2)
    await harness.credit_wallet(5000)
    await advance_clock_and_renew(harness, hours=11)
    assert await harness.count_rows(RENEWAL_ORDERS) == 0
    await advance_clock_and_renew(harness, hours=1)
    await advance_clock_and_renew(harness, hours=24)
    assert await list_event_types(harness, "renewal") == ["enabled", "failed", "succeeded"]
    assert (await harness.count_rows(RENEWAL_ORDERS), await get_remaining_days(harness)) == (1, 31)


async def test_short_period_is_not_renewed_repeatedly(harness):
    await put_plan(harness, period_days=1)
    await enable_renewal(harness, await create_subscription(harness, 9000))
    for hours in (0, 13, 0, 0):
        await advance_clock_and_renew(harness, hours=hours)
    assert await harness.count_rows(RENEWAL_ORDERS) == 1


async def test_price_above_the_consented_maximum_is_not_charged(harness):
    await put_plan(harness)
    order = await create_subscription(harness, 9000)
    await enable_renewal(harness, order)
    await put_plan(harness, price_minor=1100)
    await advance_clock_and_renew(harness, days=28)
    renewal = await harness.get(f"/entitlements/{order['entitlement_id']}/renewal")
    assert (renewal["cause"], await harness.count_rows(RENEWAL_ORDERS)) == ("price_rose", 0)
    await enable_renewal(harness, order)
    await advance_clock_and_renew(harness)
    assert await get_remaining_days(harness) == 32


async def test_a_card_needs_a_checked_provider_and_consent(harness, stripe):
    await put_plan(harness)
    order = await create_subscription(harness)
    provider_error = await enable_renewal(harness, order, 409, provider="stripe")
    await harness.post("/providers/stripe/check")
    consent_error = await enable_renewal(harness, order, 409, provider="stripe")
    assert (provider_error["code"], consent_error["code"]) == (
        "provider_not_checked",
        "consent_required",
    )
    await enable_renewal(harness, order)
    with pytest.raises(asyncpg.CheckViolationError, match="no consent"):
        await harness.execute_sql("UPDATE renewals SET provider = 'stripe'")


async def test_declines_are_retried_on_one_order_until_retries_are_exhausted(
    harness, stripe, card_renewal_path
):
    stripe.decline_charges = True
    await harness.credit_wallet(300)
    await advance_clock_and_renew(harness, days=27)
    for _ in range(6):
        await advance_clock_and_renew(harness, days=2)
    assert (stripe.call_counts["charge"], await harness.count_rows(RENEWAL_ORDERS)) == (5, 1)
    assert await list_event_types(harness, "renewal") == ["enabled", *["failed"] * 5, "stopped"]
    assert (await harness.get_wallet())["available_minor"] == 300


async def test_charge_with_unknown_outcome_is_resolved_before_the_next_attempt(
    harness, stripe, card_renewal_path
):
    stripe.inject_fault(Fault.DROP_RESPONSE, operation="charge")
    await advance_clock_and_renew(harness, days=27)
    harness.advance_clock(hours=13)
    await harness.run_maintenance_tasks("renew_subscriptions")
    await harness.post(f"{card_renewal_path}/stop")
    await harness.put(
        card_renewal_path, {"currency": "EUR", "terms": "Again", "provider": "stripe"}
    )
    await harness.run_maintenance_tasks("renew_subscriptions")
    assert await harness.count_rows("payment_intents WHERE off_session") == 1

    await harness.deliver_webhooks(*stripe.take_deliveries())
    await advance_clock_and_renew(harness, hours=1)
    assert (stripe.get_balance_minor(), await get_remaining_days(harness)) == (2000, 32)
    assert (await list_event_types(harness, "renewal"))[-1] == "succeeded"


async def test_card_renews_every_cycle_until_consent_is_withdrawn(
    harness, stripe, card_renewal_path
):
    await advance_clock_and_renew(harness, days=28)
    await advance_clock_and_renew(harness, days=30)
    await harness.post("/customers/ann/consents/withdraw", {"provider": "stripe"})
    await advance_clock_and_renew(harness, days=30)
    assert (stripe.get_balance_minor(), await get_remaining_days(harness)) == (3000, 2)
    assert (await harness.get(card_renewal_path))["cause"] == "consent_withdrawn"


@pytest.mark.parametrize(
    "cause", ["customer_suspended", "terms_changed", "consent_withdrawn", "requested"]
)
async def test_queued_charge_is_not_sent_after_its_permission_ends(
    harness, stripe, card_renewal_path, cause
):
    harness.advance_clock(days=28)
    await harness.run_maintenance_tasks("renew_subscriptions")
    match cause:
        case "customer_suspended":
            await harness.put("/customers/ann/suspension", {"suspended": True, "reason": "fraud"})
        case "terms_changed":  # 0.1.0 queued charges for a shorter period than the consented one
            await put_plan(harness, period_days=60)
            await harness.execute_sql(
                "UPDATE renewals SET catalog_version_id ="
                " (SELECT id FROM catalog_versions WHERE period_days = 60)"
            )
        case "consent_withdrawn":
            await harness.post("/customers/ann/consents/withdraw", {"provider": "stripe"})
        case "requested":
            await harness.post(f"{card_renewal_path}/stop")
    await harness.drain_queues()

    assert stripe.call_counts["charge"] == 0
    assert await harness.count_rows("payment_intents WHERE status = 'failed'") == 1
    assert (await harness.get(card_renewal_path))["cause"] == cause


async def test_charge_sent_before_a_suspension_still_settles(harness, stripe, card_renewal_path):
    stripe.inject_fault(Fault.DROP_RESPONSE, operation="charge")
    await advance_clock_and_renew(harness, days=28)
    await harness.put("/customers/ann/suspension", {"suspended": True, "reason": "fraud"})
    await advance_clock_and_renew(harness, seconds=10)
    assert (await harness.get(card_renewal_path))["failures"] == 0
    await harness.deliver_webhooks(*stripe.take_deliveries())
    assert (stripe.call_counts["charge"], await get_remaining_days(harness)) == (1, 32)


async def test_manual_extension_stops_renewal_retries(harness, stripe, card_renewal_path):
    stripe.decline_charges = True
    await advance_clock_and_renew(harness, days=27)
    await harness.credit_wallet(1000)
    await buy_plan(harness, "extension")
    await advance_clock_and_renew(harness, days=1)
    assert stripe.call_counts["charge"] == 1
    assert await harness.count_rows(f"{RENEWAL_ORDERS} AND state = 'pending'") == 0


async def decline_renewal(harness, stripe, attempt_count):
    """Decline `attempt_count` charges after the subscription's end.

    Return a checkout that saves a new card, created first because Stripe validates its expiry.
    """
    payment = await harness.create_checkout(await harness.create_order(100), save_method=True)
    stripe.decline_charges = True
    harness.advance_clock(days=29)
    for _ in range(attempt_count):
        await advance_clock_and_renew(harness, days=2)
    stripe.decline_charges = False
    return payment["checkout_url"]


@pytest.mark.parametrize("attempt_count", [1, 5])
@pytest.mark.parametrize("trigger", ["card", "put"])
async def test_new_card_or_repeated_put_renews_an_ended_subscription_at_once(
    harness, stripe, card_renewal_path, trigger, attempt_count
):
    checkout_url = await decline_renewal(harness, stripe, attempt_count)
    await harness.run_maintenance_tasks("expire_entitlements")
    cause = "charge_declined" if attempt_count == 1 else "retries_exhausted"
    assert (await harness.get("/status"))["failing_renewals"] == {cause: 1}
    if trigger == "card":
        await harness.deliver_webhooks(*stripe.pay_checkout(checkout_url))
    else:
        await harness.put(card_renewal_path, {"terms": "Again"})
    await advance_clock_and_renew(harness)
    assert await get_remaining_days(harness) == 30
    assert (await harness.get("/status"))["failing_renewals"] == {}


@pytest.mark.parametrize("reason", ["stopped", "too_late", "replaced"])
async def test_new_card_does_not_resume_a_renewal(harness, stripe, card_renewal_path, reason):
    checkout_url = await decline_renewal(harness, stripe, 5)
    if reason == "stopped":
        await harness.post(f"{card_renewal_path}/stop")
    elif reason == "too_late":
        harness.advance_clock(days=31)
    else:
        await create_subscription(harness)
    await harness.deliver_webhooks(*stripe.pay_checkout(checkout_url))
    assert not (await harness.get(card_renewal_path))["enabled"]
