"""The load hooks of refunds, without which each missing row runs a command again."""

from unittest.mock import patch

from ledgerhook.processor.money_movement.refunds import matching, refund_queue


async def test_a_refund_is_validated_once_and_its_success_is_recorded_once(harness, stripe):
    payment = await harness.pay_order(stripe, await harness.create_order())
    await harness.post(f"/payments/{payment['id']}/refunds", {"reason": "a test"})
    with (
        patch.object(refund_queue, "get_adapter", wraps=refund_queue.get_adapter) as get_adapter,
        patch.object(
            matching, "record_refund_success", wraps=matching.record_refund_success
        ) as record_success,
    ):
        await harness.drain_queues("refunds")

    assert stripe.get_balance_minor() == 0
    assert (get_adapter.call_count, record_success.call_count) == (1, 1)
