"""Sample data that covers each resource type shown in the console."""

from types import SimpleNamespace
from urllib.parse import quote

FUND_NAME = "club"
HTML_INJECTION_TEXT = """\"'><marquee>&amp; {{ 7 }}</marquee>"""


async def create_sample_data(harness, stripe, receiver, customer="ann", text="Agreed by phone"):
    async def create_order(amount_minor, **extra_fields):
        return await harness.create_order(
            amount_minor, customer_id=customer, use_wallet=False, **extra_fields
        )

    await receiver.register_endpoint(harness)
    await harness.put("/providers/bank", {"kind": "manual", "settings": {"instructions": text}})
    await harness.put(f"/funds/{FUND_NAME}", {"currency": "EUR"})
    await harness.put("/plans/pro", {"prices": {"EUR": 1900}, "period_days": 30})

    fund_order = await create_order(
        12000, fund={"name": FUND_NAME, "amount_minor": 9000}, metadata={text: text}
    )
    paid_payment = await harness.pay_order(stripe, fund_order)
    body = {"amount_minor": 2000, "reason": text}
    refund = await harness.post(f"/payments/{paid_payment['id']}/refunds", body)
    expense = await harness.post(f"/funds/{FUND_NAME}/expenses", body)
    underpaid_payment = await harness.pay_order(stripe, await create_order(4900), 4500)
    disputed_payment = await harness.pay_order(
        stripe, await create_order(None, operation="purchase", plan="pro")
    )
    await harness.deliver_webhooks(*stripe.open_dispute(disputed_payment["provider_reference"]))
    unmatched_deliveries = stripe.create_direct_payment(700)
    await harness.deliver_webhooks(unmatched_deliveries[0])

    await harness.pay_order(stripe, await create_order(5000, operation="topup"))
    body = {"currency": "EUR", "amount_minor": 1500}
    withdrawal = await harness.post(f"/customers/{quote(customer, safe='')}/withdrawals", body)
    transfer = await harness.create_checkout(await create_order(125000), "bank")
    await harness.drain_queues()
    return SimpleNamespace(
        paid_payment=paid_payment,
        refund=refund,
        expense=expense,
        underpaid_payment=underpaid_payment,
        disputed_payment=disputed_payment,
        unmatched_deliveries=unmatched_deliveries,
        withdrawal=withdrawal,
        transfer=transfer,
    )
