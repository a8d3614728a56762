import asyncio
import json
import time
from types import SimpleNamespace

import pytest

from ledgerhook import signatures
from ledgerhook.processor.infrastructure.outbox.webhook_sender import BACKOFF_SECONDS


async def get_fulfillment_status(harness, order):
    status = (await harness.get(f"/fulfillments/{order['id']}"))["status"]
    fulfillments = await harness.list_resources(f"/fulfillments?status={status}")
    assert order["id"] in [fulfillment["order"]["id"] for fulfillment in fulfillments]
    customer_fulfillments = await harness.list_resources(
        f"/fulfillments?customer_id={order['customer_id']}&status={status}"
    )
    assert order["id"] in [fulfillment["order"]["id"] for fulfillment in customer_fulfillments]
    assert [
        fulfillment["status"]
        for fulfillment in (await harness.reload_resource(order))["fulfillments"]
    ] == [status]
    return status


async def claim_fulfillments(harness, **options):
    return (await harness.post("/fulfillments/claim", options))["data"]


async def test_a_2xx_from_the_fulfilling_endpoint_fulfills_the_order_once(
    harness, stripe, receiver
):
    await receiver.register_endpoint(harness, fulfills=True)
    receiver.status = 500
    order = await harness.create_order()
    await harness.pay_order(stripe, order)
    assert (await harness.reload_resource(order))["state"] == "paid"

    receiver.status = 200
    harness.advance_clock(minutes=1)
    await harness.drain_queues()
    order = await harness.reload_resource(order)
    assert (order["state"], await get_fulfillment_status(harness, order)) == (
        "fulfilled",
        "acknowledged",
    )
    requests = receiver.list_messages("fulfillment.requested")
    assert {message["id"] for message in requests} == {order["fulfillments"][0]["id"]}
    await harness.post(f"/fulfillments/{requests[0]['id']}/acknowledge")
    assert len(await harness.list_resources("/events?type=order.fulfilled")) == 1


async def test_only_the_one_fulfilling_endpoint_fulfills(harness, receiver):
    await receiver.register_endpoint(harness, "listener")
    order = await harness.create_order(0)
    await harness.drain_queues()
    assert (await harness.reload_resource(order))["state"] == "paid"

    await receiver.register_endpoint(harness, fulfills=True)
    error = await harness.put(
        "/endpoints/other", {"url": receiver.url, "fulfills": True}, expected_status=409
    )
    assert error["code"] == "another_endpoint_fulfills"
    assert (await harness.post("/fulfillments/claim", expected_status=409))[
        "code"
    ] == "fulfillment_is_pushed"
    await harness.drain_queues()
    assert (await harness.reload_resource(order))["state"] == "fulfilled"


async def test_concurrent_claims_are_disjoint_and_unacknowledged_fulfillments_are_redelivered(
    harness,
):
    orders = await asyncio.gather(
        *(harness.create_order(0, customer_id=f"c{index}") for index in range(9))
    )
    claims = await asyncio.gather(
        *(claim_fulfillments(harness, limit=3, wait_seconds=5) for _ in range(3))
    )
    fulfillments = [fulfillment for batch in claims for fulfillment in batch]
    assert sorted(fulfillment["order"]["id"] for fulfillment in fulfillments) == sorted(
        order["id"] for order in orders
    )
    for fulfillment in fulfillments[1:]:
        await harness.post(f"/fulfillments/{fulfillment['id']}/acknowledge")
    assert await claim_fulfillments(harness) == []

    harness.advance_clock(seconds=61)
    await harness.drain_queues()
    assert await claim_fulfillments(harness) == fulfillments[:1]


async def test_claim_response_is_replayed_for_the_same_idempotency_key(harness):
    await harness.create_order(0)
    first_response = await harness.post("/fulfillments/claim", idempotency_key="once")
    assert first_response["data"]
    assert await harness.post("/fulfillments/claim", idempotency_key="once") == first_response


@pytest.mark.parametrize("is_push_mode", [True, False], ids=["push", "pull"])
async def test_exhausted_attempts_open_a_case_that_can_be_retried(harness, receiver, is_push_mode):
    receiver.status, claim_count = 500, 0
    if is_push_mode:
        await receiver.register_endpoint(harness, fulfills=True, event_types=[])
    order = await harness.create_order(0)
    for delay_seconds in (0, *BACKOFF_SECONDS, 1):
        harness.advance_clock(seconds=delay_seconds)
        await harness.drain_queues()
        claim_count += (
            0 if is_push_mode else len(await claim_fulfillments(harness, lease_seconds=1))
        )
    assert claim_count + len(receiver.requests) == len(BACKOFF_SECONDS) + 1
    assert await get_fulfillment_status(harness, order) == "failed"
    assert (
        await harness.count_rows("cases WHERE type = 'fulfillment_failed' AND status = 'open'") == 1
    )

    receiver.status = 200
    (case,) = await harness.list_resources("/cases")
    await harness.post(f"/cases/{case['id']}/resolve", {"action": "retry"})
    await harness.drain_queues()
    for fulfillment in [] if is_push_mode else await claim_fulfillments(harness):
        await harness.post(f"/fulfillments/{fulfillment['id']}/acknowledge")
    assert (await harness.reload_resource(order))["state"] == "fulfilled"
    assert await harness.count_rows("cases WHERE status = 'open'") == 0


@pytest.mark.parametrize("is_push_mode", [True, False], ids=["push", "pull"])
async def test_maintenance_defers_fulfillment_without_consuming_attempts(
    harness, stripe, receiver, is_push_mode
):
    await receiver.register_endpoint(harness, fulfills=is_push_mode)
    order = await harness.create_order()
    payment = await harness.create_checkout(order)
    await harness.put("/maintenance", {"enabled": True})
    await harness.deliver_webhooks(stripe.pay_checkout(payment["checkout_url"])[0])
    for _ in range(3):
        harness.advance_clock(days=2)
        assert is_push_mode or await claim_fulfillments(harness) == []
        await harness.drain_queues()
    assert receiver.list_messages("order.paid")
    assert receiver.list_messages("fulfillment.requested") == []
    assert await harness.count_rows("jobs WHERE queue = 'fulfillment' AND attempts = 0") == 1

    await harness.put("/maintenance", {"enabled": False})
    await harness.drain_queues()
    assert (
        len(
            receiver.list_messages("fulfillment.requested")
            if is_push_mode
            else await claim_fulfillments(harness)
        )
        == 1
    )


async def test_undeliverable_order_refunds_each_part_to_its_source(harness, stripe):
    await harness.credit_wallet(300)
    order = await harness.create_order(1000, discount_minor=100)
    payment = await harness.pay_order(stripe, order)
    (claimed_fulfillment,) = await claim_fulfillments(harness)
    for _ in range(2):
        await harness.post(
            f"/fulfillments/{claimed_fulfillment['id']}/undeliverable", {"reason": "sold out"}
        )
    await harness.drain_queues()

    order = await harness.reload_resource(order)
    assert (order["state"], order["refunded_minor"]) == ("refunded", 900)
    assert (await harness.reload_resource(payment))["refunded_minor"] == 600
    assert (await harness.get_wallet())["available_minor"] == 300
    assert await get_fulfillment_status(harness, order) == "undeliverable"
    await harness.post(
        f"/fulfillments/{claimed_fulfillment['id']}/acknowledge", expected_status=409
    )


async def test_undeliverable_opens_a_case_if_the_provider_cannot_refund(harness):
    credentials = {"webhook_secrets": [signatures.generate_secret()]}
    await harness.put("/providers/gateway", {"kind": "standard", "credentials": credentials})
    order = await harness.create_order()
    await harness.create_checkout(order, "gateway", provider_reference="p1")
    payment_data = {"reference": "p1", "amount_minor": 1000, "currency": "EUR"}
    body = json.dumps({"type": "payment.succeeded", "mode": "test", "data": payment_data}).encode()
    keys = map(signatures.decode_secret, credentials["webhook_secrets"])
    headers = signatures.build_signed_headers(keys, "m1", int(time.time()), body)
    await harness.deliver_webhooks(SimpleNamespace(body=body, headers=headers), provider="gateway")

    await harness.post(f"/fulfillments/{order['id']}/undeliverable", {"reason": "sold out"})
    (case,) = await harness.list_resources("/cases?type=undeliverable_not_refunded&status=open")
    await harness.post(f"/orders/{order['id']}/refunds", {"reason": "x", "destination": "wallet"})
    assert (await harness.reload_resource(case))["status"] == "resolved"


async def test_an_order_that_is_being_refunded_in_full_is_not_delivered(harness, stripe, receiver):
    order = await harness.create_order()
    await harness.pay_order(stripe, order)
    await harness.post(f"/orders/{order['id']}/refunds", {"reason": "changed her mind"})
    await receiver.register_endpoint(harness, fulfills=True, event_types=[])
    await harness.drain_queues("fan_out", "fulfillment")
    await harness.drain_queues("refunds")
    harness.advance_clock(minutes=1)
    await harness.drain_queues()
    assert (receiver.requests, await get_fulfillment_status(harness, order)) == ([], "cancelled")
    await harness.post(f"/fulfillments/{order['id']}/retry", expected_status=409)


async def test_fulfillment_is_requeued_if_the_refund_that_cancelled_it_fails(harness, stripe):
    order = await harness.create_order()
    await harness.pay_order(stripe, order)
    (claimed_fulfillment,) = await claim_fulfillments(harness)
    (refund,) = (await harness.post(f"/orders/{order['id']}/refunds", {"reason": "x"}))["data"]
    await harness.drain_queues()
    assert await get_fulfillment_status(harness, order) == "cancelled"

    await harness.deliver_webhooks(
        *stripe.fail_refund((await harness.reload_resource(refund))["provider_reference"])
    )
    assert [fulfillment["id"] for fulfillment in await claim_fulfillments(harness)] == [
        claimed_fulfillment["id"]
    ]


async def test_a_dismissed_failure_stays_failed_and_leaves_no_job(harness, receiver):
    await receiver.register_endpoint(harness, fulfills=True, event_types=[])
    receiver.status = 500
    order = await harness.create_order(0)
    for delay_seconds in (0, *BACKOFF_SECONDS):
        harness.advance_clock(seconds=delay_seconds)
        await harness.drain_queues()
    (case,) = await harness.list_resources("/cases")
    await harness.post(
        f"/cases/{case['id']}/resolve", {"action": "dismiss", "note": "sent by post"}
    )
    assert await get_fulfillment_status(harness, order) == "failed"
    assert await harness.count_rows("jobs WHERE queue = 'fulfillment'") == 0
