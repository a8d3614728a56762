"""Case resolution actions and policies."""

import pytest

from tests.money_movement.support import apply_case_action, create_refund, list_open_cases


@pytest.mark.parametrize(
    ("action", "expected_balances"),
    [
        ("refund", {}),
        ("credit_wallet", {"provider_clearing": 900, "customer_wallet": 900}),
        ("write_off", {"provider_clearing": 900, "write_offs": -900}),
    ],
)
async def test_an_action_moves_the_unapplied_money_once(harness, stripe, action, expected_balances):
    payment = await harness.pay_order(stripe, await harness.create_order(1000), 900)
    case = await apply_case_action(harness, action)
    await harness.post(
        f"/cases/{case['id']}/resolve", {"action": "credit_wallet"}, expected_status=409
    )
    assert (await create_refund(harness, payment, 1, expected_status=409))[
        "code"
    ] == "nothing_to_refund"
    assert await harness.verify_ledger() == []
    await harness.drain_queues()

    case = await harness.reload_resource(case)
    assert (case["status"], case["resolution"], case["amount_minor"]) == ("resolved", action, 0)
    assert await harness.get_balances() == expected_balances


async def test_a_case_that_holds_money_cannot_be_dismissed(harness, stripe):
    await harness.pay_order(stripe, await harness.create_order(1000), 900)
    (case,) = await list_open_cases(harness)
    body = {"action": "dismiss", "note": "not today"}
    problem = await harness.post(f"/cases/{case['id']}/resolve", body, expected_status=409)
    assert problem["actions"] == ["refund", "credit_wallet", "write_off"]


async def test_action_applies_only_to_the_amount_not_reserved_by_refunds(harness, stripe):
    payment = await harness.pay_order(stripe, await harness.create_order(1000), 900)
    await create_refund(harness, payment, 400)
    assert (await apply_case_action(harness, "credit_wallet"))["amount_minor"] == 400
    await harness.drain_queues()

    assert await harness.get_balances() == {"provider_clearing": 500, "customer_wallet": 500}
    assert await list_open_cases(harness) == []


async def test_failed_refund_reopens_the_case(harness, stripe):
    await harness.pay_order(stripe, await harness.create_order(1000), 900)
    case = await apply_case_action(harness, "refund")
    await harness.drain_queues()
    await harness.deliver_webhooks(*stripe.fail_refund(*stripe.refunds))

    case = await harness.reload_resource(case)
    assert (case["status"], case["amount_minor"]) == ("open", 900)


@pytest.mark.parametrize(("policy", "wallet_minor"), [("refund", 0), ("credit_wallet", 1100)])
async def test_policy_resolves_only_its_own_classification(harness, stripe, policy, wallet_minor):
    await harness.put("/case-policies/overpayment", {"policy": policy})
    overpaid_order, underpaid_order = (
        await harness.create_order(1000),
        await harness.create_order(1000),
    )
    await harness.pay_order(stripe, overpaid_order, 1100)
    await harness.pay_order(stripe, underpaid_order, 900)

    assert [case["type"] for case in await list_open_cases(harness)] == ["underpayment"]
    assert (await harness.get_wallet())["balance_minor"] == wallet_minor
    assert stripe.get_balance_minor() == 900 + wallet_minor


async def test_dead_lettered_webhook_has_an_open_case_until_dismissed_with_a_note(harness, stripe):
    await harness.deliver_webhooks(stripe.emit_event("payment_intent.succeeded", {"id": "pi_1"}))
    await apply_case_action(harness, "retry")
    await harness.drain_queues()
    (case,) = await list_open_cases(harness)
    assert "currency" in case["summary"]

    await harness.post(f"/cases/{case['id']}/resolve", {"action": "dismiss"}, expected_status=422)
    await apply_case_action(harness, "dismiss")
    assert [webhook["status"] for webhook in await harness.list_resources("/webhooks")] == [
        "ignored"
    ]
