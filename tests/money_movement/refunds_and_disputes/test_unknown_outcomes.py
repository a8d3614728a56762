"""Refunds without a response are paid once and stay reserved until the outcome is known."""

import asyncio
import math

import pytest

from tests.fakes.base import Fault
from tests.harness import wait_until
from tests.inline_runner import InlineRunner
from tests.money_movement.support import apply_case_action, create_refund, list_open_cases


@pytest.fixture
async def payment(harness, stripe):
    settled_payment = await harness.pay_order(stripe, await harness.create_order(1000))
    stripe.take_deliveries()
    return settled_payment


async def advance_clock_and_drain(harness, **duration):
    harness.advance_clock(**duration)
    await harness.drain_queues()


async def start_blocked_runner(harness, stripe, fault):
    """Start a `InlineRunner` and return it once `fault` blocks its refund request."""
    stripe.inject_fault(fault, operation="refund")
    runner = InlineRunner(harness.services, ["refunds"])
    await runner.poll_due_jobs()
    await wait_until(lambda: asyncio.sleep(0, stripe.call_counts["refund"]))
    return runner


@pytest.mark.parametrize(
    "fault", [Fault.DROP_RESPONSE, Fault.ERROR, Fault.ERROR_AFTER, Fault.ERROR_CACHED]
)
@pytest.mark.parametrize("are_keys_expired", [False, True])
async def test_an_unknown_outcome_stays_reserved_and_pays_once(
    harness, stripe, payment, fault, are_keys_expired
):
    stripe.inject_fault(fault, operation="refund")
    refund = await create_refund(harness, payment, 700)
    await harness.drain_queues()
    assert (await harness.reload_resource(refund))["status"] == "unknown"
    assert (await create_refund(harness, payment, 700, expected_status=409))[
        "refundable_minor"
    ] == 300

    if are_keys_expired:
        stripe.clear_idempotency_keys()
    await advance_clock_and_drain(harness, seconds=2)
    assert (await harness.reload_resource(refund))["status"] == "succeeded"
    assert stripe.get_balance_minor() == (await harness.get_balances())["provider_clearing"] == 300


async def test_retry_after_is_honoured(harness, stripe, payment):
    stripe.retry_after_seconds = 600
    stripe.inject_fault(Fault.RATE_LIMIT, operation="refund")
    refund = await create_refund(harness, payment)
    await harness.drain_queues()
    await advance_clock_and_drain(harness, seconds=500)
    assert stripe.call_counts["refund"] + stripe.call_counts["list_refunds"] == 1

    await advance_clock_and_drain(harness, seconds=101)
    assert (await harness.reload_resource(refund))["status"] == "succeeded"


async def test_worker_crash_after_the_provider_call_causes_no_second_payout(
    harness, stripe, payment
):
    refund = await create_refund(harness, payment, 400)
    await (await start_blocked_runner(harness, stripe, Fault.HANG_AFTER)).stop(grace_seconds=0)
    stripe.clear_idempotency_keys()
    await advance_clock_and_drain(harness, days=2)

    assert (await harness.reload_resource(refund))["status"] == "succeeded"
    assert (stripe.call_counts["refund"], stripe.get_balance_minor()) == (1, 600)


async def test_worker_with_an_expired_lease_records_nothing(harness, stripe, payment):
    refund = await create_refund(harness, payment, 400)
    blocked_runner = await start_blocked_runner(harness, stripe, Fault.HANG)
    stripe.refund_status = "pending"
    await advance_clock_and_drain(harness, seconds=10)
    jobs_before = await harness.execute_sql("SELECT * FROM jobs WHERE queue = 'refunds'")
    stripe.release_hung_requests()
    await blocked_runner.wait_until_idle()

    assert await harness.execute_sql("SELECT * FROM jobs WHERE queue = 'refunds'") == jobs_before
    assert (await harness.reload_resource(refund))["status"] == "pending"


async def test_refund_is_never_resent_after_its_idempotency_key_expires(harness, stripe, payment):
    stripe.inject_fault(Fault.ERROR, operation="refund")
    refund = await create_refund(harness, payment)
    await harness.drain_queues()
    await harness.post(
        f"/refunds/{refund['id']}/fail", {"reason": "too early"}, expected_status=409
    )
    await advance_clock_and_drain(harness, hours=25)

    assert stripe.call_counts["refund"] == 1
    assert [case["type"] for case in await list_open_cases(harness)] == ["refund_unresolved"]
    assert (await harness.reload_resource(payment))["refunding_minor"] == 1000
    await apply_case_action(harness, "fail_refund")
    assert (await harness.reload_resource(payment))["refunding_minor"] == 0
    assert await harness.count_rows("jobs WHERE due_at IS NULL") == 0


async def test_rejection_after_an_unknown_outcome_releases_nothing(harness, stripe, payment):
    stripe.inject_fault(Fault.DROP_RESPONSE, operation="refund")
    refund = await create_refund(harness, payment)
    await harness.drain_queues()
    stripe.api_key = "sk_test_rolled"
    await advance_clock_and_drain(harness, seconds=2)

    assert (await harness.reload_resource(refund))["status"] == "unknown"


async def test_exhausted_retries_open_a_case_whose_retry_finishes_the_refund(
    harness, stripe, payment
):
    stripe.inject_fault(Fault.ERROR_AFTER, operation="refund")
    stripe.inject_fault(Fault.ERROR, count=math.inf)
    refund = await create_refund(harness, payment)
    for _ in range(17):
        await advance_clock_and_drain(harness, hours=7)
    stripe.clear_faults()
    await apply_case_action(harness, "retry")
    await harness.drain_queues()

    assert (await harness.reload_resource(refund))["status"] == "succeeded"
    assert (len(stripe.refunds), await list_open_cases(harness)) == (1, [])


async def test_success_reported_after_an_operator_failed_the_refund_is_posted(
    harness, stripe, payment
):
    stripe.inject_fault(Fault.DROP_RESPONSE, operation="refund")
    stripe.inject_fault(Fault.ERROR, count=math.inf)
    refund = await create_refund(harness, payment)
    for _ in range(17):
        await advance_clock_and_drain(harness, hours=7)
    await apply_case_action(harness, "fail_refund")
    await harness.deliver_webhooks(*stripe.take_deliveries())

    assert (await harness.reload_resource(refund))["status"] == "succeeded"
    assert (await harness.get_balances(), await list_open_cases(harness)) == ({}, [])


async def test_webhook_received_before_the_response_completes_the_same_refund(
    harness, stripe, payment
):
    refund = await create_refund(harness, payment, 400)
    worker = await start_blocked_runner(harness, stripe, Fault.HANG_AFTER)
    await harness.deliver_webhooks(*stripe.take_deliveries())
    assert (await harness.reload_resource(refund))["status"] == "succeeded"
    stripe.release_hung_requests()
    await worker.wait_until_idle()

    assert await harness.count_rows("refunds") == 1
    assert (await harness.get_balances())["provider_clearing"] == 600


async def test_unmatched_refund_is_deferred_while_a_local_refund_has_no_provider_id(
    harness, stripe, payment
):
    stripe.inject_fault(Fault.ERROR, operation="refund")
    await create_refund(harness, payment, 400)
    await harness.drain_queues()
    await harness.deliver_webhooks(
        *stripe.create_dashboard_refund(payment["provider_reference"], 400)
    )
    assert await harness.count_rows("refunds") == 1

    await advance_clock_and_drain(harness, seconds=2)
    assert stripe.get_balance_minor() == (await harness.get_balances())["provider_clearing"] == 200


async def test_a_pending_refund_is_polled_until_it_ends(harness, stripe, payment):
    stripe.refund_status = "pending"
    refund = await create_refund(harness, payment)
    await harness.drain_queues()
    await advance_clock_and_drain(harness, hours=30)
    stripe.finish_refund(
        (await harness.reload_resource(refund))["provider_reference"]
    )  # its webhook is lost
    await advance_clock_and_drain(harness, hours=7)

    assert ((await harness.reload_resource(refund))["status"], stripe.call_counts["refund"]) == (
        "succeeded",
        1,
    )


async def test_refund_lost_in_a_restore_is_matched_to_its_unsent_duplicate(
    harness, stripe, payment
):
    charge = stripe.payments[payment["provider_reference"]]
    lost_refund = stripe.add_refund(charge, 400, {"metadata[ledgerhook_refund_id]": "ref_lost"})
    repeated_refund = await create_refund(harness, payment, 400)
    await harness.post_webhooks(*stripe.emit_refund_webhooks(lost_refund))
    await harness.drain_queues("webhooks")
    await harness.drain_queues()

    assert (await harness.reload_resource(repeated_refund))["status"] == "succeeded"
    assert stripe.get_balance_minor() == (await harness.get_balances())["provider_clearing"] == 600
