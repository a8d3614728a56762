"""A refund is either cancelled or sent, never both."""

import asyncio

import pytest

from ledgerhook.processor.infrastructure.queues.jobs import Job
from ledgerhook.processor.money_movement.refunds import cancellation
from ledgerhook.processor.money_movement.refunds.refund_queue import send_refund
from ledgerhook.processor.money_movement.refunds.rows import Refund
from tests.concurrency import race_commands
from tests.fakes.base import Fault
from tests.harness import wait_until
from tests.inline_runner import InlineRunner
from tests.money_movement.support import create_refund, list_open_cases
from tests.operations.test_restore import (
    change_marker,
    create_snapshot,
    restore_snapshot,
    run_workers,
)


@pytest.fixture
async def refund(harness, stripe):
    payment = await harness.pay_order(stripe, await harness.create_order(1000))
    return await create_refund(harness, payment, 400)


async def cancel_refund(harness, refund, **options):
    return await harness.post(f"/refunds/{refund['id']}/cancel", {"reason": "a typo"}, **options)


async def test_cancelled_refund_is_never_sent_and_releases_its_amount(harness, stripe, refund):
    await change_marker(harness, "idle")  # stopped workers are not a restore
    cancelled_refund = await cancel_refund(harness, refund)
    assert await cancel_refund(harness, refund) == cancelled_refund
    await run_workers(harness)

    payment = await harness.get(f"/payments/{refund['payment_id']}")
    assert (payment["refunds"][0]["status"], payment["refundable_minor"]) == ("cancelled", 1000)
    assert (stripe.call_counts["refund"], await list_open_cases(harness)) == (0, [])
    assert await harness.count_rows("events WHERE type = 'refund.cancelled'") == 1


async def test_cancellation_waits_for_an_uncommitted_send_and_is_rejected(harness, refund):
    _, error = await race_commands(
        harness,
        lambda uow: send_refund(uow, uow.require_row(Job, f"refunds:{refund['id']}")),
        lambda uow: cancellation.cancel_refund(uow, uow.require_row(Refund, refund["id"]), "race"),
    )
    assert error.code == "refund_not_cancellable"


async def test_send_waits_for_an_uncommitted_cancellation_and_makes_no_call(harness, refund):
    job = Job(f"refunds:{refund['id']}", "refunds", "stripe", refund["id"], None)
    cancelled_refund, outcome = await race_commands(
        harness,
        lambda uow: cancellation.cancel_refund(uow, uow.require_row(Refund, refund["id"]), "race"),
        lambda uow: send_refund(uow, job),
    )
    assert (cancelled_refund.status, outcome) == ("cancelled", None)


async def test_refund_in_flight_cannot_be_cancelled(harness, stripe, refund):
    stripe.inject_fault(Fault.HANG_AFTER, operation="refund")
    runner = InlineRunner(harness.services, ["refunds"])
    await runner.poll_due_jobs()
    await wait_until(lambda: asyncio.sleep(0, stripe.call_counts["refund"]))
    problem = await cancel_refund(harness, refund, expected_status=409)
    stripe.release_hung_requests()
    await runner.wait_until_idle()

    assert problem["code"] == "refund_not_cancellable"
    assert (await harness.reload_resource(refund))["status"] == "succeeded"


async def test_refund_that_a_restore_made_unsent_cannot_be_cancelled(harness, stripe, refund):
    await create_snapshot(harness)
    await harness.drain_queues()
    await restore_snapshot(harness, "restart")
    assert "restore" in (await cancel_refund(harness, refund, expected_status=409))["detail"]
    await run_workers(harness)

    assert (await harness.reload_resource(refund))["status"] == "succeeded"
    assert stripe.get_balance_minor() == 600


async def test_only_an_operator_cancels_a_manual_refund(harness):
    await harness.put("/providers/bank", {"kind": "manual"})
    payment = await harness.create_checkout(await harness.create_order(1000), "bank")
    await harness.post(f"/payments/{payment['id']}/approve", {"amount_minor": 1000})
    refund, service_key = (
        await create_refund(harness, payment),
        await harness.create_api_key("refunds"),
    )
    await cancel_refund(harness, refund, key=service_key, expected_status=409)

    assert (await cancel_refund(harness, refund))["status"] == "cancelled"
    assert await list_open_cases(harness) == []


async def test_throttled_refund_can_be_cancelled(harness, stripe, refund):
    stripe.retry_after_seconds = 600
    stripe.inject_fault(Fault.RATE_LIMIT, operation="refund")
    await harness.drain_queues()

    assert stripe.call_counts["refund"] == 1
    assert (await cancel_refund(harness, refund))["status"] == "cancelled"
