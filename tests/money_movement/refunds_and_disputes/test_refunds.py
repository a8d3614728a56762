"""Refunds for which the provider returns a response."""

import asyncio
import json
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest
from standardwebhooks import Webhook

from tests.money_movement.support import create_refund, list_open_cases


async def test_partial_refunds_accumulate_and_update_the_order_state(harness, stripe):
    order = await harness.create_order(1000)
    payment = await harness.pay_order(stripe, order)

    first_refund = await create_refund(harness, payment, 400)
    assert first_refund["status"] == "pending"
    assert stripe.call_counts["refund"] == 0
    await harness.drain_queues()
    assert (await harness.reload_resource(order))["state"] == "partially_refunded"
    final_refund = await create_refund(harness, payment)
    await harness.deliver_webhooks(*stripe.take_deliveries())

    assert final_refund["amount_minor"] == 600
    assert (await harness.reload_resource(order))["state"] == "refunded"
    assert (await harness.reload_resource(payment))["refunded_minor"] == 1000
    assert (await harness.get_balances(), stripe.get_balance_minor()) == ({}, 0)


@pytest.mark.parametrize(
    ("amount_minor", "expected_status", "expected_code"),
    [
        (701, 409, "refund_too_large"),
        (0, 422, "refund_amount_not_positive"),
        (-5, 422, "refund_amount_not_positive"),
    ],
)
async def test_invalid_amount_reports_the_refundable_amount_and_reserves_nothing(
    harness, stripe, amount_minor, expected_status, expected_code
):
    payment = await harness.pay_order(stripe, await harness.create_order(1000))
    await create_refund(harness, payment, 300)

    problem = await create_refund(harness, payment, amount_minor, expected_status=expected_status)
    assert (problem["code"], problem["refundable_minor"]) == (expected_code, 700)
    assert (await harness.reload_resource(payment))["refunding_minor"] == 300


async def test_an_unpaid_payment_cannot_be_refunded(harness, stripe):
    payment = await harness.create_checkout(await harness.create_order())
    assert (await create_refund(harness, payment, expected_status=409))[
        "code"
    ] == "payment_not_refundable"


async def test_a_repeated_request_is_one_refund(harness, stripe):
    payment = await harness.pay_order(stripe, await harness.create_order(1000))
    responses = await asyncio.gather(
        *(create_refund(harness, payment, 100, idempotency_key="k") for _ in "abc")
    )
    await harness.drain_queues()

    assert len({response["id"] for response in responses}) == len(stripe.refunds) == 1


async def test_unsupported_provider_refund_is_rejected_and_suggests_the_wallet(harness):
    secret = "whsec_" + "A" * 32
    await harness.put(
        "/providers/own", {"kind": "standard", "credentials": {"webhook_secrets": [secret]}}
    )
    payment = await harness.create_checkout(await harness.create_order(1000), "own")
    await harness.deliver_webhooks(build_success_webhook(secret, payment), provider="own")

    problem = await create_refund(harness, payment, expected_status=422)
    assert (problem["code"], problem["refundable_minor"]) == ("refund_unsupported", 1000)
    assert "wallet" in problem["detail"]
    assert await harness.count_rows("refunds") == 0
    assert (await create_refund(harness, payment, destination="wallet"))["status"] == "succeeded"
    assert await harness.get_balances() == {"provider_clearing": 1000, "customer_wallet": 1000}


def build_success_webhook(secret, payment):
    data = {"reference": "g1", "payment_id": payment["id"], "amount_minor": 1000, "currency": "EUR"}
    body, now = json.dumps({"type": "payment.succeeded", "data": data}), datetime.now(UTC)
    headers = {
        "webhook-id": "m1",
        "webhook-timestamp": str(int(now.timestamp())),
        "webhook-signature": Webhook(secret).sign("m1", now, body),
    }
    return SimpleNamespace(body=body, headers=headers)


async def test_order_refund_returns_each_part_to_its_source_provider_first(harness, stripe):
    await harness.credit_wallet(300)
    order = await harness.create_order(1100, discount_minor=100)
    await harness.pay_order(stripe, order)

    response = await create_refund(harness, order, 800)
    parts = [(refund["destination"], refund["amount_minor"]) for refund in response["data"]]
    assert parts == [("provider", 700), ("wallet", 100)]
    await create_refund(harness, order)
    await harness.drain_queues()

    order = await harness.reload_resource(order)
    assert (order["state"], order["refunded_minor"]) == ("refunded", 1000)
    assert (await harness.get_wallet())["promotional_minor"] == 300
    assert await harness.get_balances() == {"promotions": 300, "customer_wallet": 300}


async def test_a_payment_and_its_whole_refund_can_share_a_batch(harness, stripe):
    order = await harness.create_order(1000)
    deliveries = stripe.pay_checkout((await harness.create_checkout(order))["checkout_url"])
    await harness.post_webhooks(deliveries[0], *stripe.create_dashboard_refund(deliveries.id))
    await harness.drain_queues()

    assert (await harness.reload_resource(order))["state"] == "refunded"
    assert await harness.count_rows("jobs WHERE queue = 'webhooks'") == 0


async def test_refunding_a_topup_holds_the_wallet_money_first(harness, stripe):
    payment = await harness.pay_order(stripe, await harness.create_order(1000, "topup"))
    await create_refund(harness, payment, 600)

    assert (await harness.create_order(1000))["wallet_minor"] == 400
    problem = await create_refund(harness, payment, 1, expected_status=409)
    assert (problem["code"], problem["refundable_minor"]) == ("topup_spent", 0)
    await harness.drain_queues()
    wallet = await harness.get_wallet()
    assert (wallet["balance_minor"], wallet["reserved_minor"], wallet["debt_minor"]) == (
        400,
        400,
        0,
    )


async def test_promotional_credit_does_not_make_a_spent_topup_refundable(harness, stripe):
    payment = await harness.pay_order(stripe, await harness.create_order(1000, "topup"))
    await harness.create_order(1000)
    await harness.credit_wallet(1000)
    assert (await create_refund(harness, payment, expected_status=409))["code"] == "topup_spent"


async def test_refunding_unapplied_money_does_not_change_the_order(harness, stripe):
    order = await harness.create_order(1000)
    await harness.pay_order(stripe, order, 900)
    underpayment = (await harness.reload_resource(order))["payments"][0]
    await harness.pay_order(stripe, order)
    await create_refund(harness, underpayment)
    await harness.drain_queues()

    order = await harness.reload_resource(order)
    assert (order["state"], order["refunded_minor"]) == ("paid", 0)
    assert await list_open_cases(harness) == []


async def test_a_refund_that_fails_after_succeeding_is_compensated_and_can_be_sent_again(
    harness, stripe
):
    order = await harness.create_order(1000)
    payment = await harness.pay_order(stripe, order)
    refund = await create_refund(harness, payment)
    await harness.drain_queues()
    late_deliveries = stripe.take_deliveries()
    await harness.deliver_webhooks(
        *stripe.fail_refund((await harness.reload_resource(refund))["provider_reference"])
    )
    await harness.deliver_webhooks(*late_deliveries)

    assert (await harness.reload_resource(refund))["status"] == "failed"
    assert (await harness.reload_resource(order))["state"] == "paid"
    assert await harness.get_balances() == {"provider_clearing": 1000, "platform_clearing": 1000}
    reversal, original_transaction = await harness.list_resources(
        f"/ledger/transactions?reference_id={refund['id']}"
    )
    assert reversal["compensates_id"] == original_transaction["id"]
    (case,) = await list_open_cases(harness)
    assert case["type"] == "refund_failed"

    await harness.post(f"/cases/{case['id']}/resolve", {"action": "refund"})
    await harness.drain_queues()
    assert ((await harness.reload_resource(order))["state"], stripe.get_balance_minor()) == (
        "refunded",
        0,
    )


async def test_case_cannot_resend_a_failed_refund_that_the_client_already_repeated(harness, stripe):
    payment = await harness.pay_order(stripe, await harness.create_order(1000))
    refund = await create_refund(harness, payment, 300)
    await harness.drain_queues()
    await harness.deliver_webhooks(
        *stripe.fail_refund((await harness.reload_resource(refund))["provider_reference"])
    )
    (case,) = await list_open_cases(harness)
    assert "refund" in (await harness.reload_resource(case))["actions"]

    await create_refund(harness, payment, 300)
    await harness.post(f"/cases/{case['id']}/resolve", {"action": "refund"}, expected_status=409)
    await harness.drain_queues()
    assert stripe.get_balance_minor() == 700


async def test_declined_refund_releases_its_amount_and_opens_a_case(harness, stripe):
    payment = await harness.pay_order(stripe, await harness.create_order(1000, "topup"))
    stripe.create_dashboard_refund(
        payment["provider_reference"]
    )  # its webhook is not delivered yet
    declined_refund = await create_refund(harness, payment)
    await harness.drain_queues()

    assert (
        "charge_already_refunded"
        in (await harness.reload_resource(declined_refund))["failure_reason"]
    )
    assert (await harness.get_wallet())["available_minor"] == 1000
    assert [case["type"] for case in await list_open_cases(harness)] == ["refund_failed"]


async def test_a_manual_refund_stays_reserved_until_an_operator_confirms_it(harness):
    await harness.put("/providers/bank", {"kind": "manual"})
    payment = await harness.create_checkout(await harness.create_order(1000), "bank")
    await harness.post(f"/payments/{payment['id']}/approve", {"amount_minor": 1000})
    pending_refund = await create_refund(harness, payment, 250)
    await harness.drain_queues()
    assert [case["actions"] for case in await list_open_cases(harness)] == [
        ["confirm_refund", "fail_refund"]
    ]

    await harness.post(f"/refunds/{pending_refund['id']}/confirm", {"reason": "transfer 17"})
    await harness.post(
        f"/refunds/{pending_refund['id']}/confirm", {"reason": "again"}, expected_status=409
    )
    assert await harness.get_balances() == {"provider_clearing": 750, "platform_clearing": 750}
    assert await list_open_cases(harness) == []
