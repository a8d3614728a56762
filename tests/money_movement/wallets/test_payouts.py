"""Only cash leaves a wallet as money, and the same checks guard each way that it leaves."""

import pytest

from tests.commerce.funds.fund_harness import FundHarness
from tests.money_movement.support import create_refund, create_withdrawal


async def top_up_wallet(harness, stripe, amount_minor=1000):
    return await harness.pay_order(stripe, await harness.create_order(amount_minor, "topup"))


async def pay_withdrawal(harness, withdrawal, expected_status=None, **body):
    path = f"/withdrawals/{withdrawal['id']}/pay"
    return await harness.post(path, body, expected_status=expected_status)


async def record_transfer(harness, amount_minor):
    body = {"provider": "stripe", "currency": "EUR", "amount_minor": amount_minor, "reason": "1"}
    await harness.post("/ledger/transfers", body)


async def test_promotional_credit_does_not_cover_a_chargeback(harness, stripe):
    await harness.credit_wallet(1000)
    payment = await top_up_wallet(harness, stripe)
    await pay_withdrawal(harness, await create_withdrawal(harness, 1000))
    dispute = stripe.open_dispute(payment["provider_reference"])
    await harness.deliver_webhooks(*stripe.lose_dispute(dispute.id))

    wallet = await harness.get_wallet()
    assert (wallet["promotional_minor"], wallet["debt_minor"]) == (1000, 1000)


async def test_a_cash_debit_does_not_take_promotional_credit(harness):
    await harness.credit_wallet(300)
    await harness.credit_wallet(100, cash=True)
    body = {"currency": "EUR", "amount_minor": -101, "reason": "paid out", "cash": True}
    problem = await harness.post("/customers/ann/wallet-adjustments", body, expected_status=409)
    assert problem["available_minor"] == 100


@pytest.mark.parametrize(
    "expected_code", ["customer_suspended", "customer_in_debt", "dispute_in_progress"]
)
async def test_a_customer_check_guards_every_payout(harness, stripe, expected_code):
    spent_payment = await top_up_wallet(harness, stripe, 5000)
    await harness.create_order(5000)
    await harness.credit_wallet(100, cash=True)
    withdrawal = await create_withdrawal(harness, 100)
    reference = spent_payment["provider_reference"]
    if expected_code == "customer_in_debt":
        await harness.deliver_webhooks(*stripe.create_dashboard_refund(reference, 5000))
    payment = await top_up_wallet(harness, stripe)
    if expected_code == "dispute_in_progress":
        await harness.deliver_webhooks(*stripe.open_dispute(reference, inquiry=True))
    if expected_code == "customer_suspended":
        await harness.put("/customers/ann/suspension", {"suspended": True, "reason": "a test"})

    problems = [
        await create_withdrawal(harness, 1, expected_status=409),
        await pay_withdrawal(harness, withdrawal, 409),
        await create_refund(harness, payment, expected_status=409),
    ]
    assert [problem["code"] for problem in problems] == [expected_code] * 3
    await pay_withdrawal(harness, withdrawal, 422, force=True)
    await pay_withdrawal(harness, withdrawal, force=True, reason="sent yesterday")


async def test_a_topup_refund_is_checked_again_before_it_is_sent(harness, stripe):
    refund = await create_refund(harness, await top_up_wallet(harness, stripe))
    await harness.put("/customers/ann/suspension", {"suspended": True, "reason": "a test"})
    await harness.drain_queues()
    assert ((await harness.reload_resource(refund))["status"], stripe.refunds) == ("failed", {})
    assert (await harness.get_wallet())["available_minor"] == 1000


async def test_an_inquiry_allows_its_own_refund_and_a_disputed_sale_blocks_nothing(harness, stripe):
    sale = await harness.pay_order(stripe, await harness.create_order())
    topup = await top_up_wallet(harness, stripe)
    for payment in (sale, topup):
        inquiry = stripe.open_dispute(payment["provider_reference"], inquiry=True)
        await harness.deliver_webhooks(*inquiry)
    assert (await create_refund(harness, topup))["status"] == "pending"


async def test_a_withdrawal_is_not_paid_during_a_pause(harness, stripe):
    await top_up_wallet(harness, stripe)
    withdrawal = await create_withdrawal(harness, 1000)
    await harness.post("/providers/stripe/pause", {})
    assert (await pay_withdrawal(harness, withdrawal, 409))["code"] == "provider_paused"
    await harness.post("/providers/stripe/resume", {})
    assert (await pay_withdrawal(harness, withdrawal))["status"] == "paid"


async def test_a_funded_treasury_is_not_overdrawn(harness, stripe):
    fund_harness = await FundHarness(harness, stripe).create_fund()
    await fund_harness.pay_contribution("bob", 1000)
    await top_up_wallet(harness, stripe)
    withdrawal = await create_withdrawal(harness, 1000)
    await record_transfer(harness, 999)
    problem = await pay_withdrawal(harness, withdrawal, 409)
    assert (problem["code"], problem["balance_minor"]) == ("insufficient_treasury_balance", 999)

    await record_transfer(harness, 1)
    await pay_withdrawal(harness, withdrawal)
    (fund,) = await harness.list_resources("/funds")
    path, expense = f"/funds/{fund['name']}/expenses", {"amount_minor": 1, "reason": "a test"}
    assert (await harness.post(path, expense, expected_status=409))["code"] == problem["code"]
    await harness.post(path, expense | {"force": True})
    assert (await harness.get_balances())["treasury"] == -1
