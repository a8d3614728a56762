import math

import asyncpg
import pytest

from tests.fakes.base import Fault

CONSENT = {"provider": "stripe", "terms": "Subscription terms, 2027-01"}


async def save_card(harness, stripe):
    await harness.post("/providers/stripe/check")
    await harness.post("/customers/ann/consents", CONSENT)
    payment = await harness.create_checkout(await harness.create_order(), save_method=True)
    deliveries = stripe.pay_checkout(payment["checkout_url"])
    await harness.deliver_webhooks(*reversed(deliveries))
    return deliveries


async def withdraw_consent(harness):
    await harness.post("/customers/ann/consents/withdraw", {"provider": "stripe"})


async def get_payment_error_code(harness, **body):
    path = f"/orders/{(await harness.create_order())['id']}/payments"
    return (await harness.post(path, {"provider": "stripe"} | body, expected_status=409))["code"]


async def test_saving_needs_a_passed_check_and_a_consent(harness, stripe):
    assert await get_payment_error_code(harness, save_method=True) == "provider_not_checked"
    await harness.post("/providers/stripe/check")
    assert await get_payment_error_code(harness, save_method=True) == "consent_required"
    await harness.post("/customers/ann/consents", CONSENT)
    assert await get_payment_error_code(harness, off_session=True) == "no_saved_method"
    stripe.api_key = "sk_test_rolled"
    assert not (await harness.post("/providers/stripe/check"))["passed"]
    assert await get_payment_error_code(harness, save_method=True) == "provider_not_checked"
    assert not stripe.checkouts


async def test_saved_method_is_encrypted_and_charged_once_despite_a_lost_response(harness, stripe):
    await save_card(harness, stripe)
    [row] = await harness.execute_sql("SELECT token FROM saved_methods")
    assert b"pm_" not in row["token"]
    assert "pm_" not in str(await harness.list_resources("/customers/ann/payment-methods"))

    order = await harness.create_order(700)
    stripe.inject_fault(Fault.DROP_RESPONSE, operation="charge")
    await harness.create_checkout(order, off_session=True)
    request_body = {"provider": "stripe", "off_session": True}
    error = await harness.post(f"/orders/{order['id']}/payments", request_body, expected_status=409)
    assert error["code"] == "charge_in_progress"
    await harness.drain_queues()
    harness.advance_clock(seconds=2)
    await harness.drain_queues()
    assert (await harness.reload_resource(order))["paid_minor"] == 700
    await harness.deliver_webhooks(*stripe.take_deliveries())
    assert (await harness.get_balances())["provider_clearing"] == stripe.get_balance_minor() == 1700


async def test_charge_whose_error_is_replayed_is_found_on_the_second_attempt(harness, stripe):
    await save_card(harness, stripe)
    order = await harness.create_order(700)
    stripe.inject_fault(Fault.ERROR_CACHED, operation="charge")
    await harness.create_checkout(order, off_session=True)
    await harness.drain_queues()
    harness.advance_clock(seconds=2)
    await harness.drain_queues()
    assert (await harness.reload_resource(order))["paid_minor"] == 700
    assert stripe.get_balance_minor() == 1700


async def test_a_declined_charge_fails_and_leaves_the_order_open(harness, stripe):
    await save_card(harness, stripe)
    stripe.decline_charges = True
    order = await harness.create_order()
    charge = await harness.create_checkout(order, off_session=True)
    await harness.drain_queues()
    assert (await harness.reload_resource(charge))["status"] == "failed"
    assert (await harness.reload_resource(order))["state"] == "pending"


async def test_withdrawn_consent_stops_a_queued_charge_and_deletes_the_method(harness, stripe):
    deliveries = await save_card(harness, stripe)
    charge = await harness.create_checkout(await harness.create_order(), off_session=True)
    await withdraw_consent(harness)
    await harness.drain_queues()
    assert (await harness.reload_resource(charge))["status"] == "failed"
    assert stripe.call_counts["charge"] == 0

    await harness.post("/customers/ann/consents", CONSENT)
    await harness.deliver_webhooks(*stripe.emit_payment_webhooks(stripe.payments[deliveries.id]))
    assert await harness.list_resources("/customers/ann/payment-methods") == []
    history = await harness.list_resources("/customers/ann/consents")
    assert [consent["granted"] for consent in history] == [True, False, True]


@pytest.mark.parametrize(
    ("fault", "expected_status"), [(Fault.ERROR_CACHED, "succeeded"), (Fault.ERROR, "failed")]
)
async def test_charge_with_an_expired_idempotency_key_is_looked_up_and_never_resent(
    harness, stripe, fault, expected_status
):
    await save_card(harness, stripe)
    stripe.inject_fault(fault, operation="charge", count=math.inf)
    charge = await harness.create_checkout(
        await harness.create_order(expires_in_seconds=3 * 86400), off_session=True
    )
    await harness.drain_queues()
    stripe.clear_faults()
    stripe.clear_idempotency_keys()
    harness.advance_clock(hours=25)
    await harness.drain_queues()
    assert (await harness.reload_resource(charge))["status"] == expected_status
    assert stripe.call_counts["charge"] == 1


async def test_possibly_in_flight_charge_fails_only_after_a_second_lookup(harness, stripe):
    await save_card(harness, stripe)
    stripe.inject_fault(Fault.ERROR, operation="charge", count=math.inf)
    charge = await harness.create_checkout(await harness.create_order(), off_session=True)
    await harness.drain_queues()
    await withdraw_consent(harness)
    for minutes, expected_status in (1, "pending"), (11, "failed"):
        harness.advance_clock(minutes=minutes)
        await harness.drain_queues()
        assert (await harness.reload_resource(charge))["status"] == expected_status


@pytest.mark.parametrize(
    ("fault", "stored_reason", "expected_status"),
    [
        (Fault.DROP_RESPONSE, "the provider does not list the charge yet", "succeeded"),
        (Fault.ERROR, "the provider does not list the charge yet", "failed"),
        (Fault.ERROR, "HTTP 500", "pending"),
    ],
)
async def test_stored_job_reason_determines_whether_an_empty_lookup_fails_the_charge(
    harness, stripe, fault, stored_reason, expected_status
):
    await save_card(harness, stripe)
    stripe.inject_fault(fault, operation="charge")
    charge = await harness.create_checkout(await harness.create_order(), off_session=True)
    await harness.drain_queues()
    await withdraw_consent(harness)
    await harness.execute_sql("UPDATE jobs SET reason = $1 WHERE queue = 'charges'", stored_reason)
    harness.advance_clock(minutes=1)
    await harness.drain_queues()
    assert (await harness.reload_resource(charge))["status"] == expected_status
    assert stripe.call_counts["charge"] == 1


async def test_declined_resend_does_not_fail_a_charge_that_was_executed(harness, stripe):
    await save_card(harness, stripe)
    stripe.inject_fault(Fault.DROP_RESPONSE, operation="charge")
    charge = await harness.create_checkout(await harness.create_order(), off_session=True)
    await harness.drain_queues()
    api_key, stripe.api_key = stripe.api_key, "sk_test_rolled"
    harness.advance_clock(seconds=2)
    await harness.drain_queues()
    assert (await harness.reload_resource(charge))["status"] == "pending"
    stripe.api_key = api_key
    harness.advance_clock(minutes=1)
    await harness.drain_queues()
    assert (await harness.reload_resource(charge))["status"] == "succeeded"
    assert stripe.get_balance_minor() == 2000


async def test_database_rejects_recurring_charges_without_check_or_consent(harness, stripe):
    await save_card(harness, stripe)
    charge_sql = "UPDATE payment_intents SET off_session = true"
    await withdraw_consent(harness)
    with pytest.raises(asyncpg.CheckViolationError, match="no consent"):
        await harness.execute_sql(charge_sql)
    with pytest.raises(asyncpg.CheckViolationError, match="no consent"):
        await harness.execute_sql(
            "INSERT INTO saved_methods SELECT 'mth_1', customer_id, provider, consent_id, id, '',"
            " now() FROM payment_intents"
        )
    with pytest.raises(asyncpg.CheckViolationError, match="only_grows"):
        await harness.execute_sql("DELETE FROM consents WHERE NOT granted")
    await harness.post("/customers/ann/consents", CONSENT)
    await harness.execute_sql("DELETE FROM provider_checks")
    with pytest.raises(asyncpg.CheckViolationError, match="not passed"):
        await harness.execute_sql(charge_sql)


async def create_unresolved_charge(harness, stripe):
    await save_card(harness, stripe)
    stripe.inject_fault(Fault.ERROR_AFTER, count=math.inf)
    charge = await harness.create_checkout(await harness.create_order(), off_session=True)
    await harness.drain_queues()
    await harness.execute_sql("UPDATE jobs SET attempts = 60 WHERE queue = 'charges'")
    harness.advance_clock(days=2)
    await harness.drain_queues()
    [case] = await harness.list_resources("/cases?type=charge_unresolved")
    return charge, case


async def test_unresolved_charge_opens_a_case_whose_retry_does_not_resend(harness, stripe):
    charge, case = await create_unresolved_charge(harness, stripe)
    stripe.clear_faults()
    await harness.post(f"/cases/{case['id']}/resolve", {"action": "retry"})
    await harness.drain_queues()
    assert (await harness.reload_resource(charge))["status"] == "succeeded"
    assert stripe.call_counts["charge"] == 1


async def test_webhook_resolves_the_case_of_an_unresolved_charge(harness, stripe):
    await create_unresolved_charge(harness, stripe)
    await harness.deliver_webhooks(*stripe.take_deliveries())
    assert await harness.list_resources("/cases?status=open") == []
    assert await harness.count_rows("jobs WHERE due_at IS NULL") == 0
