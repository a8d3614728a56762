"""A full refund states the disputed amount that it omits, and pays it if the dispute is won."""

import pytest

from tests.money_movement.support import create_refund


@pytest.mark.parametrize(
    ("outcome", "expected_refunded_minor", "expected_code"),
    [("win", 1000, "nothing_to_refund"), ("lose", 400, "payment_disputed")],
)
async def test_disputed_part_is_refunded_only_if_the_dispute_is_won(
    harness, stripe, outcome, expected_refunded_minor, expected_code
):
    await harness.credit_wallet(400)
    order = await harness.create_order(1000)
    payment = await harness.pay_order(stripe, order)
    dispute = stripe.open_dispute(payment["provider_reference"])
    await harness.deliver_webhooks(*dispute, *stripe.withdraw_dispute_funds(dispute.id))
    (refund,) = (await create_refund(harness, order))["data"]
    assert (refund["amount_minor"], refund["omitted_minor"]) == (400, 600)

    await harness.deliver_webhooks(*getattr(stripe, f"{outcome}_dispute")(dispute.id))
    assert (await harness.reload_resource(order))["refunded_minor"] == expected_refunded_minor
    assert (await create_refund(harness, order, expected_status=409))["code"] == expected_code
    assert stripe.get_balance_minor() == 0


@pytest.mark.parametrize(("requested_minor", "expected_balance_minor"), [(1000, 0), (500, 600)])
async def test_batch_item_for_the_whole_amount_is_completed_if_the_dispute_is_won(
    harness, stripe, requested_minor, expected_balance_minor
):
    await harness.credit_wallet(400)
    payment = await harness.pay_order(stripe, await harness.create_order(1000))
    dispute = stripe.open_dispute(payment["provider_reference"])
    await harness.deliver_webhooks(*dispute, *stripe.withdraw_dispute_funds(dispute.id))
    items = [{"order_id": payment["order_id"], "amount_minor": requested_minor}]
    await harness.post("/refund-batches", {"reason": "a test", "items": items})
    await harness.drain_queues()
    await harness.deliver_webhooks(*stripe.win_dispute(dispute.id))

    assert stripe.get_balance_minor() == expected_balance_minor
