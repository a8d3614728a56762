"""A refund that the provider's balance does not cover is deferred, and then paid once."""

import pytest

from tests.fakes.adyen import FakeAdyen
from tests.fakes.base import Fault
from tests.money_movement.support import create_refund, list_open_cases
from tests.operations.test_restore import (
    FAKES,
    assert_ledger_matches,
    create_paid_payment,
    create_snapshot,
    restore_snapshot,
    run_workers,
)


@pytest.mark.parametrize("provider", ["stripe", "yookassa", "adyen", "tbank"])
async def test_unfunded_refunds_raise_one_alert_and_are_paid_after_funding(harness, provider):
    async def run_next_attempts():
        harness.advance_clock(minutes=15)
        await harness.drain_queues()
        await harness.post_webhooks(*fake.take_deliveries(), provider=provider)
        await harness.drain_queues()

    async with FAKES[provider]() as fake:
        await harness.put(f"/providers/{provider}", fake.config)
        payment = await create_paid_payment(harness, fake)
        fake.refund_funds_minor = 0
        refunds = [await create_refund(harness, payment, amount) for amount in (100, 200, 400)]
        for _ in range(2):
            await run_next_attempts()
        (case,) = await list_open_cases(harness)
        assert case["evidence"] == {"provider": provider, "refund_count": 3, "deferred_minor": 700}
        refund = await harness.reload_resource(refunds[0])
        assert (refund["status"], refund["deferral_reason"]) == ("pending", "insufficient_balance")

        await harness.post(f"/refunds/{refund['id']}/cancel", {"reason": "a test"})
        fake.refund_funds_minor = 1000
        await run_next_attempts()

        await assert_ledger_matches(harness, fake, 400)
        assert await list_open_cases(harness) == []
        assert await harness.count_rows("events WHERE type = 'case.opened'") == 1


async def test_unknown_refund_is_deferred_and_fails_after_the_timeout(harness, stripe):
    stripe.refund_funds_minor = 0
    stripe.inject_fault(Fault.DROP_RESPONSE, operation="refund")
    refund = await create_refund(harness, await create_paid_payment(harness, stripe))
    statuses = []
    for day_count in (0, 0.01, 14):
        harness.advance_clock(days=day_count)
        await harness.drain_queues()
        statuses.append((await harness.reload_resource(refund))["status"])

    assert statuses == ["unknown", "pending", "failed"]
    assert [case["type"] for case in await list_open_cases(harness)] == ["refund_failed"]


async def test_repeated_failure_of_an_earlier_attempt_causes_no_second_payout(harness):
    async with FakeAdyen() as adyen:
        await harness.put("/providers/adyen", adyen.config)
        payment = await create_paid_payment(harness, adyen)
        adyen.refund_funds_minor = 0
        await create_refund(harness, payment, 400)
        await harness.drain_queues()
        await harness.deliver_webhooks(*adyen.take_deliveries(), provider="adyen")
        adyen.refund_funds_minor = 1000
        adyen.inject_fault(Fault.DROP_RESPONSE, operation="refund")
        harness.advance_clock(minutes=1)
        await harness.drain_queues()
        latest_webhook = (await harness.list_resources("/webhooks"))[0]
        await harness.post(f"/webhooks/{latest_webhook['id']}/replay")
        for _ in range(2):
            await harness.drain_queues()
            harness.advance_clock(minutes=1)
        await harness.deliver_webhooks(*adyen.take_deliveries(), provider="adyen")

        await assert_ledger_matches(harness, adyen, 600)


async def test_refund_that_stripe_holds_for_funds_raises_the_alert_and_is_not_resent(
    harness, stripe
):
    stripe.refund_status = "pending"
    await create_refund(harness, await create_paid_payment(harness, stripe), 400)
    await harness.drain_queues()
    (held_refund,) = stripe.refunds.values()
    document = stripe.build_refund(held_refund) | {"pending_reason": "insufficient_funds"}
    await harness.deliver_webhooks(stripe.emit_event("refund.updated", document))
    assert [case["type"] for case in await list_open_cases(harness)] == [
        "provider_balance_insufficient"
    ]

    await harness.deliver_webhooks(*stripe.finish_refund(held_refund.id))
    assert (stripe.call_counts["refund"], await list_open_cases(harness)) == (1, [])


async def test_deferred_refund_that_a_restore_lost_is_paid_once(harness):
    async with FakeAdyen() as adyen:
        await harness.put("/providers/adyen", adyen.config)
        payment = await create_paid_payment(harness, adyen)
        await create_snapshot(harness)
        adyen.refund_funds_minor = 0
        await create_refund(harness, payment, 400, idempotency_key="refund-1")
        await harness.drain_queues()
        failure_deliveries = adyen.take_deliveries()
        await harness.deliver_webhooks(*failure_deliveries, provider="adyen")
        adyen.refund_funds_minor = 1000
        harness.advance_clock(minutes=1)
        await harness.drain_queues()
        await restore_snapshot(harness)
        await run_workers(harness)

        refund = await create_refund(harness, payment, 400, idempotency_key="refund-1")
        await harness.drain_queues()  # Adyen replays the reference of the attempt that failed
        for deliveries in (adyen.take_deliveries(), failure_deliveries):
            await harness.deliver_webhooks(*deliveries, provider="adyen")
        adyen.clear_idempotency_keys()
        harness.advance_clock(minutes=1)
        await harness.drain_queues()

        await assert_ledger_matches(harness, adyen, 600)
        assert (await harness.reload_resource(refund))["status"] == "succeeded"
