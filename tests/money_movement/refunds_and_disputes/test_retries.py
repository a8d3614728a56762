"""A failed refund is paid once, whoever retries it."""

import pytest

from tests.fakes.base import Fault
from tests.money_movement.support import apply_case_action, create_refund, list_open_cases
from tests.operations.test_restore import create_snapshot, restore_snapshot, run_workers


@pytest.fixture
async def payment(harness, stripe):
    return await harness.pay_order(stripe, await harness.create_order(1000))


async def create_failed_refund(harness, stripe, payment, **options):
    stripe.refund_status = "failed"
    refund = await create_refund(harness, payment, 400, **options)
    await harness.drain_queues()
    stripe.refund_status = "succeeded"
    return refund


async def retry_refund(harness, refund, **options):
    return await harness.post(f"/refunds/{refund['id']}/retry", {"reason": "new card"}, **options)


async def test_a_chain_of_failed_refunds_is_retried_once(harness, stripe, payment):
    first_refund = await create_failed_refund(harness, stripe, payment, idempotency_key="first")
    second_refund = await create_failed_refund(harness, stripe, payment)
    replayed_refund = await create_refund(harness, payment, 400, idempotency_key="first")
    assert replayed_refund["status"] == "failed"
    assert replayed_refund["replaced_by"] == second_refund["id"]
    assert [case["subject_id"] for case in await list_open_cases(harness)] == [second_refund["id"]]

    await harness.execute_sql("UPDATE refunds SET replaces = NULL, replaced_by = NULL")  # as 0.1.0
    replacement = await retry_refund(harness, second_refund, expected_status=202)
    for refund, replaced_by in ((first_refund, second_refund), (second_refund, replacement)):
        problem = await retry_refund(harness, refund, expected_status=409)
        assert problem["replaced_by"] == replaced_by["id"]
    problem = await retry_refund(harness, replacement, expected_status=409)
    await harness.drain_queues()

    assert problem["code"] == "refund_not_failed"
    assert (stripe.get_balance_minor(), await list_open_cases(harness)) == (600, [])


@pytest.mark.parametrize("action", ["refund", "credit_wallet"])
async def test_a_service_that_repeats_an_operators_retry_gets_that_refund(
    harness, stripe, payment, action
):
    failed_refund = await create_failed_refund(harness, stripe, payment)
    await apply_case_action(harness, action)
    assert (await create_refund(harness, payment, 400))["replaces"] == failed_refund["id"]
    assert (await harness.reload_resource(payment))["refundable_minor"] == 600

    assert (await create_refund(harness, payment, 400))["replaces"] is None


async def test_metadata_is_kept_by_a_retry_and_distinguishes_refunds(harness, stripe, payment):
    async def request_refund(ticket):
        body = {"reason": "a test", "amount_minor": 300, "metadata": {"ticket": ticket}}
        return (await harness.post(f"/orders/{payment['order_id']}/refunds", body))["data"][0]

    stripe.refund_status = "failed"
    failed_refund = await request_refund(1)
    await harness.drain_queues()
    assert (await request_refund(2))["replaces"] is None
    replacement = await retry_refund(harness, failed_refund)
    assert replacement["metadata"] == {"ticket": 1}
    assert (await request_refund(3))["id"] != replacement["id"]
    assert (await request_refund(1))["id"] == replacement["id"]


async def test_late_success_of_a_failed_refund_cancels_its_replacement(harness, stripe, payment):
    stripe.inject_fault(Fault.DROP_RESPONSE, operation="refund")
    refund = await create_refund(harness, payment, 400)
    await harness.drain_queues()
    await harness.execute_sql("UPDATE jobs SET attempts = 99 WHERE queue = 'refunds'")
    stripe.inject_fault(Fault.ERROR, operation="list_refunds")
    harness.advance_clock(minutes=1)
    await harness.drain_queues()
    await apply_case_action(harness, "fail_refund")
    replacement = await retry_refund(harness, refund)
    await harness.post_webhooks(*stripe.take_deliveries())
    await harness.drain_queues("webhooks")
    await harness.drain_queues()

    assert (await harness.reload_resource(replacement))["status"] == "cancelled"
    assert stripe.get_balance_minor() == 600


@pytest.mark.parametrize("is_batch", [False, True])
async def test_a_remainder_that_equals_an_operators_retry_is_refunded(harness, stripe, is_batch):
    order = await harness.create_order(800)
    payment = await harness.pay_order(stripe, order)
    await retry_refund(harness, await create_failed_refund(harness, stripe, payment))
    if is_batch:
        items = [{"payment_id": payment["id"], "amount_minor": 800}]
        await harness.post("/refund-batches", {"reason": "a test", "items": items})
    else:
        await create_refund(harness, order)
    await harness.drain_queues()
    harness.advance_clock(seconds=1)  # a lock conflict with the retry's send defers the batch
    await harness.drain_queues()

    assert stripe.get_balance_minor() == 0


async def test_a_request_with_metadata_repeats_no_refund_without_it(harness, stripe, payment):
    async def request_refund(ticket):
        body = {"reason": "a test", "amount_minor": 400, "metadata": {"ticket": ticket}}
        return await harness.post(f"/payments/{payment['id']}/refunds", body)

    failed_refund = await create_failed_refund(harness, stripe, payment)
    separate_refund = await request_refund(1)
    assert separate_refund["replaces"] is None
    await harness.post(f"/refunds/{separate_refund['id']}/cancel", {"reason": "a test"})
    replacement = await retry_refund(harness, failed_refund)
    assert (await request_refund(2))["id"] != replacement["id"]


async def test_an_operators_retry_that_a_restore_lost_is_not_repeated(harness, stripe, payment):
    failed_refund = await create_failed_refund(harness, stripe, payment)
    await create_snapshot(harness)
    replacement = await retry_refund(harness, failed_refund)
    await harness.drain_queues()
    await restore_snapshot(harness)
    await run_workers(harness)

    assert (await create_refund(harness, payment, 400))["id"] == replacement["id"]
    assert (await create_refund(harness, payment, 400))["id"] != replacement["id"]
