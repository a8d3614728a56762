"""Contents of the sample database. Each customer id describes that customer's scenario."""

from ledgerhook.processor.ledger.accounts import ADJUSTMENTS, get_wallet_account
from ledgerhook.processor.ledger.checkpoints import append_checkpoints
from ledgerhook.processor.ledger.posting import Posting, post_transaction
from tests.commerce import support
from tests.commerce.funds.fund_harness import FundHarness


async def create_sample_data(harness, stripe):
    await harness.pay_order(stripe, await harness.create_order(1000, customer_id="paid"))
    await harness.pay_order(stripe, await harness.create_order(1000, "topup", "topped_up"))
    await harness.pay_order(stripe, await harness.create_order(1000, customer_id="underpaid"), 900)
    await harness.create_checkout(await harness.create_order(1000, customer_id="pending"))
    await harness.create_order(1000, "topup", "topping_up")
    await harness.post(
        f"/orders/{(await harness.create_order(1000, customer_id='cancelled'))['id']}/cancel"
    )
    await harness.credit_wallet(300, "holding")
    await harness.create_order(1000, customer_id="holding")

    await harness.put("/providers/bank", {"kind": "manual"})
    transfer = await harness.create_checkout(
        await harness.create_order(1000, customer_id="by_bank"), "bank"
    )
    await harness.post(f"/payments/{transfer['id']}/approve", {"amount_minor": 1000})

    await _create_refunds_and_disputes(harness, stripe)
    await _create_commerce_data(harness)
    fund_harness = await FundHarness(harness, stripe).create_fund()
    await fund_harness.refund_payment(await fund_harness.pay_contribution("ann", 1000), 100)
    await fund_harness.correct_expense(await fund_harness.create_expense(100))

    await harness.put("/plans/basic", {"prices": {"EUR": 0}, "period_days": 30})
    await harness.create_order(None, "purchase", "subscriber", plan="basic")

    await post_wallet_credits(harness, "busy", 100)
    await append_checkpoints(harness.db)


async def _create_refunds_and_disputes(harness, stripe):
    refund_body = {"amount_minor": 100, "reason": "a test"}
    for customer_id in ("refunded", "refunding"):
        await harness.drain_queues()
        payment = await harness.pay_order(
            stripe, await harness.create_order(1000, customer_id=customer_id)
        )
        await harness.post(f"/payments/{payment['id']}/refunds", refund_body)
    await harness.execute_sql("UPDATE jobs SET due_at = due_at + '1 day' WHERE queue = 'refunds'")

    topup = await harness.pay_order(stripe, await harness.create_order(1000, "topup", "in_debt"))
    await harness.create_order(1000, customer_id="in_debt")
    await harness.deliver_webhooks(
        *stripe.lose_dispute(stripe.open_dispute(topup["provider_reference"]).id)
    )
    await harness.post("/customers/topped_up/withdrawals", {"currency": "EUR", "amount_minor": 100})


async def _create_commerce_data(harness):
    await support.put_plan(harness, trial_days=7)
    await support.enable_renewal(
        harness, await support.create_subscription(harness, customer_id="renewing")
    )
    await support.buy_plan(harness, "trial", customer_id="on_trial")
    await support.redeem_code(harness, await support.issue_access_code(harness), "redeemed")
    for resource_path in ("cart", "checkout-session"):
        await harness.put(f"/customers/choosing/{resource_path}", support.build_selection())


async def post_wallet_credits(harness, customer_id, credit_count):
    def post_credit(uow):
        posting = Posting(ADJUSTMENTS, get_wallet_account(customer_id), 1, "EUR")
        post_transaction(uow, "adjustment", ("adjustment", uow.generate_id("adj")), [posting])

    await harness.db.commit_batch([post_credit] * credit_count)
