"""Recovery of outcomes that no webhook or response reported, and the resulting cases."""

import asyncio
import math

import pytest

from tests.fakes.base import Fault

pytestmark = pytest.mark.asyncio(loop_scope="module")


async def test_equal_tbank_api_and_dashboard_refunds_are_distinguished(
    provider_harness_factory,
):
    provider_harness = await provider_harness_factory("tbank")
    payment = await provider_harness.create_paid_payment()
    provider_harness.fake.inject_fault(Fault.DROP_RESPONSE, operation="refund")
    await provider_harness.create_refund(payment, 200)
    await provider_harness.drain_queues()
    provider_harness.fake.create_dashboard_refund(payment["provider_reference"], 200)
    await provider_harness.deliver_new_webhooks()
    assert (await provider_harness.app.reload_resource(payment))["refunded_minor"] == 0
    await provider_harness.drain_queues(seconds=2)
    await provider_harness.drain_queues(minutes=2)
    refunds = (await provider_harness.app.reload_resource(payment))["refunds"]
    assert [
        (stored_refund["amount_minor"], stored_refund["status"]) for stored_refund in refunds
    ] == [(200, "succeeded")] * 2
    assert (
        await provider_harness.get_clearing_minor()
        == provider_harness.fake.get_balance_minor()
        == 600
    )


@pytest.mark.parametrize("provider_type", ["yookassa", "tbank", "stripe"])
async def test_pending_refund_is_polled_until_terminal_status(
    provider_harness_factory, provider_type
):
    provider_harness = await provider_harness_factory(provider_type)
    payment = await provider_harness.create_paid_payment()
    provider_harness.fake.refund_status = "pending"
    refund = await provider_harness.create_refund(payment, 400)
    await provider_harness.drain_queues()
    await provider_harness.drain_queues(minutes=1)
    assert (await provider_harness.app.reload_resource(refund))["status"] == "pending"
    provider_harness.fake.finish_refund(*provider_harness.fake.refunds)
    await provider_harness.drain_queues(minutes=1)
    assert (await provider_harness.app.reload_resource(refund))["status"] == "succeeded"


@pytest.mark.parametrize("provider_type", ["stripe", "yookassa"])
async def test_concurrent_webhook_and_polls_credit_once_and_later_poll_preserves_refund(
    provider_harness_factory, provider_type
):
    provider_harness = await provider_harness_factory(provider_type)
    payment = await provider_harness.create_checkout()
    reconcile_path = f"/payments/{payment['id']}/reconcile"
    deliveries = provider_harness.fake.pay_checkout(payment["checkout_url"])
    await asyncio.gather(
        provider_harness.deliver_webhooks(*deliveries),
        *(provider_harness.app.post(reconcile_path) for _ in range(3)),
    )
    await provider_harness.drain_queues()
    await provider_harness.create_refund(payment, 400)
    await provider_harness.drain_queues()
    assert (await provider_harness.app.post(reconcile_path))["refunded_minor"] == 400
    assert await provider_harness.get_clearing_minor() == 600
    paid_events_sql = f"events WHERE type = 'order.paid' AND subject_id = '{payment['order_id']}'"
    assert await provider_harness.app.count_rows(paid_events_sql) == 1


async def test_polls_back_off_during_outage_and_stop_when_checkout_expires(
    provider_harness_factory,
):
    provider_harness = await provider_harness_factory("stripe")
    await provider_harness.create_paid_payment()
    payment = await provider_harness.create_checkout()
    provider_harness.fake.inject_fault(Fault.ERROR, count=math.inf)
    for _ in range(12):
        await provider_harness.run_polls(minutes=5)
    assert 4 <= provider_harness.fake.call_counts["get_checkout"] <= 7
    assert provider_harness.fake.call_counts["get_payment"] == 0
    await provider_harness.app.post(f"/payments/{payment['id']}/reconcile", expected_status=503)
    provider_harness.fake.clear_faults()
    provider_harness.fake.expire_checkout(payment["checkout_url"])
    await provider_harness.run_polls(hours=1)
    assert (await provider_harness.app.reload_resource(payment))["status"] == "cancelled"
    assert (
        await provider_harness.app.count_rows(f"jobs WHERE lane = '{provider_harness.name}'") == 0
    )


async def create_unresolved_tbank_refund(provider_harness_factory):
    provider_harness = await provider_harness_factory("tbank")
    payment = await provider_harness.create_paid_payment()
    provider_harness.fake.inject_fault(Fault.DROP_RESPONSE, operation="refund")
    refund = await provider_harness.create_refund(payment, 200)
    await provider_harness.drain_queues()
    await provider_harness.deliver_new_webhooks()
    await provider_harness.drain_queues(hours=2)
    return provider_harness, payment, refund


async def test_manually_confirmed_tbank_refund_does_not_mask_later_equal_refund(
    provider_harness_factory,
):
    provider_harness, payment, refund = await create_unresolved_tbank_refund(
        provider_harness_factory
    )
    await provider_harness.app.post(
        f"/refunds/{refund['id']}/confirm", {"reason": "in the dashboard"}
    )
    await provider_harness.deliver_webhooks(
        *provider_harness.fake.create_dashboard_refund(payment["provider_reference"], 200)
    )
    assert (
        await provider_harness.get_clearing_minor()
        == provider_harness.fake.get_balance_minor()
        == 600
    )


async def test_tbank_refund_wrongly_marked_failed_is_not_offered_for_retry(
    provider_harness_factory,
):
    provider_harness, payment, refund = await create_unresolved_tbank_refund(
        provider_harness_factory
    )
    await provider_harness.app.post(
        f"/refunds/{refund['id']}/fail", {"reason": "I could not find it"}
    )
    await provider_harness.drain_queues()
    assert [
        stored_refund["status"]
        for stored_refund in (await provider_harness.app.reload_resource(payment))["refunds"]
    ] == ["succeeded"]
    assert (
        await provider_harness.app.list_resources(f"/cases?status=open&payment_id={payment['id']}")
        == []
    )


async def test_refund_preempted_by_dashboard_refund_is_not_sent_or_left_reserved(
    provider_harness_factory,
):
    provider_harness = await provider_harness_factory("telegram_stars")
    payment = await provider_harness.create_paid_payment()
    requested_refund = await provider_harness.create_refund(payment)
    await provider_harness.post_webhooks(
        *provider_harness.fake.create_dashboard_refund(payment["provider_reference"])
    )
    await provider_harness.app.drain_queues("webhooks")
    await provider_harness.drain_queues()
    assert (
        (await provider_harness.app.reload_resource(requested_refund))["status"],
        provider_harness.fake.call_counts["refund"],
    ) == ("failed", 0)
    [case] = await provider_harness.app.list_resources(f"/cases?payment_id={payment['id']}")
    assert case["actions"] == ["dismiss"]


async def test_a_case_offers_no_refund_that_its_provider_cannot_make(provider_harness_factory):
    provider_harness = await provider_harness_factory("cryptopay")
    payment = await provider_harness.create_checkout()
    await provider_harness.deliver_webhooks(
        *provider_harness.fake.pay_checkout(payment["checkout_url"], 900)
    )
    [case] = await provider_harness.app.list_resources(f"/cases?payment_id={payment['id']}")
    assert case["actions"] == ["credit_wallet", "write_off"]


async def test_a_notification_that_can_never_be_confirmed_becomes_a_case(provider_harness_factory):
    provider_harness = await provider_harness_factory("yookassa")
    payment = await provider_harness.create_paid_payment()
    provider_harness.fake.inject_fault(Fault.ERROR, count=math.inf)
    await provider_harness.deliver_webhooks(
        *provider_harness.fake.create_dashboard_refund(payment["provider_reference"], 400)
    )
    await provider_harness.app.execute_sql(
        "UPDATE jobs SET attempts = 60 WHERE queue = 'confirmations'"
    )
    await provider_harness.drain_queues(minutes=1)
    [case] = await provider_harness.app.list_resources(f"/cases?payment_id={payment['id']}")
    provider_harness.fake.clear_faults()
    await provider_harness.app.post(f"/cases/{case['id']}/resolve", {"action": "retry"})
    await provider_harness.drain_queues()
    assert await provider_harness.get_clearing_minor() == 600


async def test_charge_in_flight_at_consent_withdrawal_is_tracked_to_completion(
    provider_harness_factory,
):
    provider_harness = await provider_harness_factory("yookassa")
    consents_path = f"/customers/{provider_harness.name}/consents"
    await provider_harness.app.post(f"/providers/{provider_harness.name}/check")
    await provider_harness.app.post(
        consents_path, {"provider": provider_harness.name, "terms": "v1"}
    )
    await provider_harness.create_paid_payment(save_method=True)
    provider_harness.fake.inject_fault(Fault.DROP_RESPONSE, operation="checkout")
    charge = await provider_harness.create_checkout(700, off_session=True)
    await provider_harness.drain_queues()
    *_, in_flight_payment = provider_harness.fake.payments.values()
    in_flight_payment.status = "pending"
    await provider_harness.app.post(
        f"{consents_path}/withdraw", {"provider": provider_harness.name}
    )
    await provider_harness.drain_queues(seconds=2)
    assert (await provider_harness.app.reload_resource(charge))["status"] == "pending"
    await provider_harness.deliver_webhooks(
        *provider_harness.fake.set_payment_status(in_flight_payment, "succeeded")
    )
    assert (
        await provider_harness.get_clearing_minor()
        == provider_harness.fake.get_balance_minor()
        == 1700
    )


async def test_rejected_refund_lookup_is_not_treated_as_refund_not_found(
    provider_harness_factory,
):
    provider_harness = await provider_harness_factory("standard")
    payment = await provider_harness.create_paid_payment()
    provider_harness.fake.inject_fault(Fault.DROP_RESPONSE, operation="refund")
    await provider_harness.create_refund(payment, 400)
    await provider_harness.drain_queues()
    rotated_credentials = {"credentials": {"webhook_secrets": ["whsec_" + "A" * 32]}}
    await provider_harness.app.put(
        f"/providers/{provider_harness.name}", provider_harness.fake.config | rotated_credentials
    )
    await provider_harness.drain_queues(days=8)
    await provider_harness.configure_provider()
    await provider_harness.drain_queues(minutes=1)
    assert await provider_harness.get_clearing_minor() == 600
