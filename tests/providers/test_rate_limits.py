"""Throttled calls: what they do to a job, to a checkout and to the other processes."""

import asyncio
import math

import pytest

from ledgerhook.processor.infrastructure.rate_limits import bucket
from ledgerhook.processor.money_movement.records.payments import Payment
from ledgerhook.processor.money_movement.refunds.creation import refund_payment
from ledgerhook.processor.startup import open_services
from ledgerhook.workers.worker import run_worker
from tests.fakes.base import Fault
from tests.fakes.telegram_stars import FakeTelegramStars
from tests.harness import AppHarness, wait_until
from tests.money_movement.payments.test_saved_methods import save_card
from tests.money_movement.support import create_refund


@pytest.fixture
async def payment(harness, stripe):
    return await harness.pay_order(stripe, await harness.create_order(1000))


async def advance_clock_and_drain(harness, **duration):
    harness.advance_clock(**duration)
    await harness.drain_queues()


async def create_refunds(harness, payment, count, *, is_bulk=False):
    def add_refunds(uow):
        for index in range(count):
            row = uow.require_row(Payment, payment["id"])
            refund_payment(uow, row, 1, "a test", f"{is_bulk}-{index}", is_bulk=is_bulk)

    await harness.db.commit_command(add_refunds)


async def test_throttled_refund_stays_unsent_and_uses_no_attempt(harness, stripe, payment):
    stripe.retry_after_seconds = None
    stripe.inject_fault(Fault.RATE_LIMIT, operation="refund", count=3)
    refund = await create_refund(harness, payment)
    for _ in range(3):
        await advance_clock_and_drain(harness, seconds=50)
    assert (await harness.reload_resource(refund))["status"] == "pending"
    assert await harness.count_rows("jobs WHERE queue = 'refunds' AND attempts = 0") == 1
    status = (await harness.get("/status"))["providers"]["stripe"]
    assert (status["backlog"], status["throttled"]) == (1, True)
    assert status["oldest_unfinished_seconds"] >= 150

    await advance_clock_and_drain(harness, seconds=100)
    assert (await harness.reload_resource(refund))["status"] == "succeeded"
    assert (stripe.call_counts["refund"], stripe.call_counts["list_refunds"]) == (4, 0)
    status = (await harness.get("/status"))["providers"]["stripe"]
    assert (status["backlog"], status["throttled"]) == (0, False)


async def test_refundable_amount_is_checked_again_after_a_429(harness, stripe, payment):
    stripe.inject_fault(Fault.RATE_LIMIT, operation="refund")
    refund = await create_refund(harness, payment)
    await harness.drain_queues()
    dispute = stripe.open_dispute(payment["provider_reference"])
    await harness.deliver_webhooks(*dispute, *stripe.withdraw_dispute_funds(dispute.id))
    await advance_clock_and_drain(harness, seconds=5)
    assert (await harness.reload_resource(refund))["status"] == "failed"
    assert stripe.call_counts["refund"] == 1


async def test_429_after_an_unknown_outcome_does_not_make_a_refund_unsent(harness, stripe, payment):
    stripe.inject_fault(Fault.DROP_RESPONSE, operation="refund")
    stripe.inject_fault(Fault.RATE_LIMIT, operation="list_refunds")
    refund = await create_refund(harness, payment, 400)
    await harness.drain_queues()
    await advance_clock_and_drain(harness, seconds=5)
    assert stripe.throttled_count == 1
    stripe.clear_idempotency_keys()
    await advance_clock_and_drain(harness, days=2)
    assert (await harness.reload_resource(refund))["status"] == "succeeded"
    assert len(stripe.refunds) == 1


async def test_charge_counts_as_sent_only_if_an_attempt_may_have_been_executed(harness, stripe):
    await save_card(harness, stripe)
    for faults, expected_sent_count in (
        ([Fault.RATE_LIMIT], 0),
        ([Fault.DROP_RESPONSE, Fault.RATE_LIMIT], 1),
    ):
        order = await harness.create_order()
        await harness.create_checkout(order, off_session=True)
        for fault in faults:
            stripe.inject_fault(fault, operation="charge")
            await advance_clock_and_drain(harness, seconds=5)
        sent_count = await harness.count_rows(
            f"sent_charges JOIN payment_intents ON id = payment_id WHERE order_id = '{order['id']}'"
        )
        assert sent_count == expected_sent_count
        await advance_clock_and_drain(harness, seconds=5)
        assert (await harness.reload_resource(order))["paid_minor"] == 1000
    assert stripe.get_balance_minor() == 3000


async def test_checkout_is_resent_after_a_429_unless_the_delay_is_long(
    harness, stripe, monkeypatch
):
    monkeypatch.setattr(bucket, "_MIN_PAUSE_SECONDS", 0.01)
    stripe.retry_after_seconds = None
    stripe.inject_fault(Fault.RATE_LIMIT, operation="checkout")
    assert (await harness.create_checkout(await harness.create_order()))["checkout_url"]

    stripe.retry_after_seconds = 60
    stripe.inject_fault(Fault.RATE_LIMIT, operation="checkout")
    path = f"/orders/{(await harness.create_order())['id']}/payments"
    error = await harness.post(path, {"provider": "stripe"}, expected_status=503)
    assert error["code"] == "provider_unavailable"


async def test_telegram_delay_is_read_from_the_response_body(harness):
    async with FakeTelegramStars() as fake:
        await harness.put("/providers/stars", fake.config)
        fake.retry_after_seconds = 60
        fake.inject_fault(Fault.RATE_LIMIT)
        await harness.post("/providers/stars/check", expected_status=503)
        assert fake.call_counts.total() == 1


async def test_max_concurrency_applies_to_all_processes_together(harness, stripe, payment):
    await harness.put("/providers/stripe", {"max_concurrency": 0}, expected_status=422)
    assert (await harness.put("/providers/stripe", {"max_concurrency": 2}))["max_concurrency"] == 2
    stripe.latency_seconds = 0.05
    await create_refunds(harness, payment, 4)
    async with open_services(harness.services.settings) as services:
        other_process = AppHarness(services, harness.url, harness.http)
        await asyncio.gather(
            harness.drain_queues("refunds"),
            other_process.drain_queues("refunds"),
            *(harness.post("/providers/stripe/check") for _ in range(3)),
        )
    assert stripe.max_in_flight_count == 2


@pytest.mark.parametrize("is_bulk", [True, False])
async def test_checkout_and_single_refund_overtake_a_backlog(harness, stripe, payment, is_bulk):
    other_payment = await harness.pay_order(stripe, await harness.create_order(500, "goods", "bob"))
    await harness.put("/providers/stripe", {"rate_limit_per_second": 50})
    await create_refunds(harness, payment, 150, is_bulk=is_bulk)
    async with run_worker(harness.services, ["refunds"]):
        await wait_until(lambda: asyncio.sleep(0, stripe.refunds))
        await create_refund(harness, other_payment)
        await harness.create_checkout(await harness.create_order())
        other_refunds = stripe.payments[other_payment["provider_reference"]].refunds
        await wait_until(lambda: asyncio.sleep(0, other_refunds))
        assert list(stripe.refunds.values()).index(other_refunds[0]) < 120
        await harness.put("/providers/stripe", {"rate_limit_per_second": None})


async def test_429_from_an_endpoint_pauses_only_its_deliveries(harness, stripe, receiver):
    await receiver.register_endpoint(harness)
    receiver.status, receiver.response_headers = 429, {"Retry-After": "300"}
    order = await harness.create_order()
    await harness.drain_queues()
    assert await harness.count_rows("jobs WHERE queue = 'deliveries' AND attempts = 0") == 1
    await harness.create_checkout(order)
    await harness.create_order()
    await harness.drain_queues("fan_out")
    queue = (await harness.get("/status"))["queues"]["deliveries"]
    assert queue["throttled"] == queue["due"] > 0
    assert len(receiver.requests) == 1

    receiver.status = 204
    await advance_clock_and_drain(harness, seconds=302)
    assert await harness.count_rows("jobs WHERE queue = 'deliveries'") == 0


async def test_jobs_that_fail_together_are_retried_at_different_times(harness, stripe, payment):
    stripe.inject_fault(Fault.ERROR, operation="refund", count=math.inf)
    await create_refunds(harness, payment, 8)
    await harness.drain_queues()
    assert await harness.count_rows("(SELECT DISTINCT due_at FROM jobs WHERE attempts > 0) t") == 8
    assert (await harness.get("/status"))["providers"]["stripe"]["backlog"] == 8
