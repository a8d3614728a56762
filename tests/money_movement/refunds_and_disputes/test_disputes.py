"""Disputes and the resulting customer debts."""

from tests.money_movement.support import (
    apply_case_action,
    create_refund,
    create_withdrawal,
    list_open_cases,
)
from tests.support import modify_stripe_delivery


async def get_clearing_balance(harness):
    return (await harness.get_balances()).get("provider_clearing", 0)


async def open_dispute_and_withdraw_funds(harness, stripe, payment, **options):
    dispute = stripe.open_dispute(payment["provider_reference"])
    await harness.deliver_webhooks(*dispute, *stripe.withdraw_dispute_funds(dispute.id, **options))
    return dispute.id


async def test_a_won_dispute_returns_the_money_and_makes_it_refundable_again(harness, stripe):
    payment = await harness.pay_order(stripe, await harness.create_order(1000))
    dispute_id = await open_dispute_and_withdraw_funds(harness, stripe, payment)
    assert await get_clearing_balance(harness) == 0
    assert (await create_refund(harness, payment, 400, expected_status=409))[
        "code"
    ] == "payment_disputed"
    assert [case["type"] for case in await list_open_cases(harness)] == ["dispute"]

    await harness.deliver_webhooks(*stripe.win_dispute(dispute_id))
    assert (await get_clearing_balance(harness), await list_open_cases(harness)) == (1000, [])
    await create_refund(harness, payment, 400)
    await harness.drain_queues()
    assert await get_clearing_balance(harness) == 600


async def test_an_inquiry_posts_nothing(harness, stripe):
    payment = await harness.pay_order(stripe, await harness.create_order(1000))
    inquiry = stripe.open_dispute(payment["provider_reference"], inquiry=True)
    await harness.deliver_webhooks(*inquiry, *stripe.win_dispute(inquiry.id))

    assert [dispute["status"] for dispute in await harness.list_resources("/disputes")] == [
        "closed"
    ]
    assert await harness.count_rows("ledger_transactions") == 1


async def test_dispute_prevented_by_returning_the_funds_is_lost(harness, stripe):
    order = await harness.create_order(1000)
    payment = await harness.pay_order(stripe, order)
    (withdrawal_delivery,) = stripe.withdraw_dispute_funds(
        stripe.open_dispute(payment["provider_reference"]).id
    )
    await harness.deliver_webhooks(modify_stripe_delivery(withdrawal_delivery, status="prevented"))

    assert [dispute["status"] for dispute in await harness.list_resources("/disputes")] == ["lost"]
    assert (await harness.reload_resource(order))["lost_minor"] == 1000


async def test_lost_dispute_posts_its_fee_and_updates_the_order(harness, stripe):
    order = await harness.create_order(1000)
    dispute_id = await open_dispute_and_withdraw_funds(
        harness, stripe, await harness.pay_order(stripe, order), fee_minor=150
    )
    assert (await harness.reload_resource(order))["lost_minor"] == 0
    await harness.deliver_webhooks(*stripe.lose_dispute(dispute_id))

    assert await harness.get_balances() == {"provider_clearing": -150, "fees": 150}
    assert (await harness.reload_resource(order))["lost_minor"] == 1000


async def test_a_spent_topup_becomes_a_debt_that_blocks_withdrawals_and_is_not_netted(
    harness, stripe
):
    payment = await harness.pay_order(stripe, await harness.create_order(1000, "topup"))
    await harness.create_order(700)
    await open_dispute_and_withdraw_funds(harness, stripe, payment)
    await harness.pay_order(stripe, await harness.create_order(500, "topup"))

    wallet = await harness.get_wallet()
    assert (wallet["balance_minor"], wallet["debt_minor"]) == (500, 700)
    assert (await create_withdrawal(harness, 1, expected_status=409))["code"] == "customer_in_debt"

    assert (await apply_case_action(harness, "collect"))["evidence"] == {"debt_minor": 200}
    assert (await apply_case_action(harness, "write_off"))["status"] == "resolved"
    balances = await harness.get_balances()
    assert balances == {"provider_clearing": 500, "platform_clearing": 700, "write_offs": 200}


async def test_won_dispute_clears_the_debt_and_leaves_promotional_credit(harness, stripe):
    payment = await harness.pay_order(stripe, await harness.create_order(1000, "topup"))
    await harness.create_order(700)
    await harness.credit_wallet(200)
    dispute_id = await open_dispute_and_withdraw_funds(harness, stripe, payment)
    assert (await harness.get_wallet())["debt_minor"] == 700
    await harness.deliver_webhooks(*stripe.win_dispute(dispute_id))

    wallet = await harness.get_wallet()
    assert (wallet["balance_minor"], wallet["promotional_minor"], wallet["debt_minor"]) == (
        500,
        200,
        0,
    )
    assert await list_open_cases(harness) == []


async def test_dispute_of_money_credited_from_a_case_debits_the_wallet(harness, stripe):
    payment = await harness.pay_order(stripe, await harness.create_order(1000), 900)
    await apply_case_action(harness, "credit_wallet")
    await open_dispute_and_withdraw_funds(harness, stripe, payment)
    assert await harness.get_balances() == {}


async def test_dispute_of_refunded_money_is_posted_as_a_loss(harness, stripe):
    payment = await harness.pay_order(stripe, await harness.create_order(1000))
    await harness.deliver_webhooks(
        *stripe.create_dashboard_refund(payment["provider_reference"], 300)
    )
    await open_dispute_and_withdraw_funds(harness, stripe, payment)

    assert await harness.get_balances() == {"provider_clearing": -300, "write_offs": 300}
    assert {case["type"] for case in await list_open_cases(harness)} == {"dispute", "loss"}


async def test_dispute_during_a_refund_hold_leaves_no_debt_once_the_refund_fails(harness, stripe):
    payment = await harness.pay_order(stripe, await harness.create_order(1000, "topup"))
    await create_refund(harness, payment)
    dispute = stripe.open_dispute(payment["provider_reference"])
    await harness.post_webhooks(*stripe.withdraw_dispute_funds(dispute.id))
    await harness.drain_queues("webhooks")
    await harness.drain_queues("refunds")

    assert await harness.get_balances() == {}


async def test_a_debt_also_stops_a_withdrawal_that_was_requested_before_it(harness, stripe):
    payment = await harness.pay_order(stripe, await harness.create_order(1000, "topup"))
    path = f"/withdrawals/{(await create_withdrawal(harness, 1000))['id']}"
    await open_dispute_and_withdraw_funds(harness, stripe, payment)
    assert (await harness.post(f"{path}/pay", {}, expected_status=409))[
        "code"
    ] == "customer_in_debt"

    await harness.post(f"{path}/reject", {})
    await apply_case_action(harness, "collect")
    assert await harness.get_balances() == {}
