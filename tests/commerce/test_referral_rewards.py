"""Referral rewards last only while the qualifying payment stays paid."""

from unittest.mock import patch

import pytest

from ledgerhook.processor.commerce.referral_rewards import _NET_PAYMENT_SUM
from ledgerhook.processor.infrastructure.db.unit_of_work import UnitOfWork
from tests.commerce.support import refund_and_drain
from tests.money_movement.support import apply_case_action, create_withdrawal, list_open_cases

PROGRAM = {"referrer_reward": {"EUR": 500}, "invitee_reward": {"EUR": 200}}


@pytest.fixture(autouse=True)
async def referral(harness):
    await harness.put("/referral-program", PROGRAM)
    await harness.post("/referrals", {"customer_id": "ann", "referrer_id": "bob"})


async def pay_new_order(harness, stripe, amount_minor=1000, operation="goods"):
    order = await harness.create_order(amount_minor, operation, use_wallet=False)
    return order, await harness.pay_order(stripe, order)


async def get_rewards_and_debts(harness):
    wallets = [await harness.get_wallet(customer_id) for customer_id in ("bob", "ann")]
    return [(wallet["promotional_minor"], wallet["debt_minor"]) for wallet in wallets]


async def test_a_payment_below_the_minimum_earns_nothing(harness, stripe):
    await pay_new_order(harness, stripe, 699, "topup")
    assert await get_rewards_and_debts(harness) == [(0, 0), (0, 0)]
    await harness.put("/referral-program", PROGRAM | {"minimum_paid": {"EUR": 50}})
    await pay_new_order(harness, stripe, 50)
    assert await get_rewards_and_debts(harness) == [(500, 0), (200, 0)]


@pytest.mark.parametrize("is_from_release", [False, True])
async def test_a_refund_below_the_minimum_makes_spent_rewards_a_debt(
    harness, stripe, is_from_release
):
    order, _ = await pay_new_order(harness, stripe)
    if is_from_release:
        await harness.execute_sql("UPDATE referrals SET minimum_minor = NULL")
    await harness.create_order(400, customer_id="bob")
    await harness.credit_wallet(-50, "bob")
    await harness.create_order(200)
    await refund_and_drain(harness, order, amount_minor=300)
    assert await get_rewards_and_debts(harness) == [(50, 0), (0, 0)]

    await refund_and_drain(harness, order, amount_minor=1)
    assert await get_rewards_and_debts(harness) == [(0, 400), (0, 200)]
    assert {(case["type"], case["customer_id"]) for case in await list_open_cases(harness)} == {
        ("reward_debt", "bob"),
        ("reward_debt", "ann"),
    }
    await harness.credit_wallet(100, cash=True)
    assert (await create_withdrawal(harness, 1, expected_status=409))["code"] == "customer_in_debt"


async def test_withdrawing_the_qualifying_topup_revokes_the_rewards(harness, stripe):
    await pay_new_order(harness, stripe, operation="topup")
    await harness.credit_wallet(5000, cash=True)
    await create_withdrawal(harness, 5300)
    assert await get_rewards_and_debts(harness) == [(500, 0), (200, 0)]
    withdrawal = await create_withdrawal(harness, 1)
    assert await get_rewards_and_debts(harness) == [(0, 0), (0, 0)]
    await harness.post(f"/withdrawals/{withdrawal['id']}/reject", {})
    assert await get_rewards_and_debts(harness) == [(500, 0), (200, 0)]


async def test_history_is_summed_only_for_an_invitee_who_has_withdrawn(harness, stripe):
    order, _ = await pay_new_order(harness, stripe, operation="topup")
    with patch.object(UnitOfWork, "get_sum", autospec=True, side_effect=UnitOfWork.get_sum) as spy:
        await refund_and_drain(harness, order, amount_minor=100)
        assert _NET_PAYMENT_SUM not in [call.args[1] for call in spy.call_args_list]
        await create_withdrawal(harness, 1)
        assert _NET_PAYMENT_SUM in [call.args[1] for call in spy.call_args_list]


async def test_a_dispute_that_is_lost_and_then_won_restores_rewards_and_cash(harness, stripe):
    _, payment = await pay_new_order(harness, stripe)
    await harness.create_order(400, customer_id="bob")
    dispute = stripe.open_dispute(payment["provider_reference"])
    await harness.deliver_webhooks(*stripe.lose_dispute(dispute.id))
    await harness.credit_wallet(150, "bob", cash=True)
    await apply_case_action(harness, "collect")
    assert await get_rewards_and_debts(harness) == [(0, 250), (0, 0)]

    await harness.deliver_webhooks(*stripe.win_dispute(dispute.id))
    assert await get_rewards_and_debts(harness) == [(100, 0), (200, 0)]
    assert (await harness.get_wallet("bob"))["available_minor"] == 250
    assert await list_open_cases(harness) == []


async def test_refunding_what_a_revoked_reward_bought_returns_the_collected_cash(harness, stripe):
    order, _ = await pay_new_order(harness, stripe)
    purchase = await harness.create_order(400, customer_id="bob")
    await refund_and_drain(harness, order)
    await harness.credit_wallet(150, "bob", cash=True)
    await apply_case_action(harness, "collect")
    await refund_and_drain(harness, purchase)
    await harness.run_maintenance_tasks("expire_credits")
    assert await harness.get_balances() == {"customer_wallet": 150, "adjustments": 150}


async def test_a_reward_debt_can_be_written_off(harness, stripe):
    order, _ = await pay_new_order(harness, stripe)
    await harness.create_order(400, customer_id="bob")
    await refund_and_drain(harness, order)
    await apply_case_action(harness, "collect", expected_status=409)
    await apply_case_action(harness, "write_off")
    assert await harness.get_balances() == {"platform_clearing": 400, "write_offs": 400}
