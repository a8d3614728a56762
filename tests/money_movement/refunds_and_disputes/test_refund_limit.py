"""Every outflow from a payment reduces its refundable amount."""

import pytest


@pytest.mark.parametrize(
    "outflow", ["refund", "open_refund", "dispute", "credit_wallet", "write_off"]
)
async def test_amount_already_returned_or_reallocated_is_not_refundable(harness, stripe, outflow):
    payment = await harness.pay_order(stripe, await harness.create_order(1000), 900)
    path, provider_reference = f"/payments/{payment['id']}/refunds", payment["provider_reference"]
    if outflow == "refund":
        await harness.deliver_webhooks(*stripe.create_dashboard_refund(provider_reference))
    elif outflow == "open_refund":
        await harness.post(path, {"reason": "the first"})
    elif outflow == "dispute":
        await harness.deliver_webhooks(
            *stripe.withdraw_dispute_funds(stripe.open_dispute(provider_reference).id)
        )
    else:
        (case,) = await harness.list_resources("/cases")
        await harness.post(f"/cases/{case['id']}/resolve", {"action": outflow, "note": "agreed"})

    error = await harness.post(
        path, {"reason": "once more", "amount_minor": 1}, expected_status=409
    )
    assert (error["refundable_minor"], stripe.call_counts["refund"]) == (0, 0)
