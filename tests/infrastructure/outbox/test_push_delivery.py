import asyncio
from ipaddress import ip_address

import pytest
from pydantic import ValidationError
from standardwebhooks import WebhookVerificationError
from yarl import URL

from ledgerhook.processor.infrastructure import http
from ledgerhook.processor.infrastructure.outbox import fan_out
from ledgerhook.processor.infrastructure.outbox.endpoint_routes import EndpointRequest
from ledgerhook.processor.infrastructure.outbox.webhook_sender import BACKOFF_SECONDS
from ledgerhook.processor.infrastructure.queues.queue import QUEUES
from ledgerhook.workers.worker import run_worker
from tests.fakes.webhook_receiver import run_receiver
from tests.harness import wait_until


async def test_duplicate_settlement_webhooks_emit_one_event_and_one_notification(
    harness, stripe, receiver
):
    await receiver.register_endpoint(harness, event_types=["Order.Paid"])
    order = await harness.create_order()
    deliveries = stripe.pay_checkout((await harness.create_checkout(order))["checkout_url"])
    await harness.deliver_webhooks(*deliveries, *deliveries)

    (message,) = receiver.list_messages()
    assert (message["type"], message["data"]["id"]) == ("order.paid", order["id"])
    assert receiver.requests[0][1]["webhook-id"] == message["id"]
    assert await harness.list_resources("/events?type=order.paid") == [message]
    assert await harness.count_rows("notices") == 1


async def test_endpoint_receives_subscribed_types_emitted_after_its_creation(harness, receiver):
    await harness.create_order()
    await receiver.register_endpoint(harness, event_types=["order.*"])
    await harness.credit_wallet(5)
    await harness.post(f"/orders/{(await harness.create_order())['id']}/cancel")
    await harness.drain_queues()
    assert sorted(message["type"] for message in receiver.list_messages()) == [
        "order.cancelled",
        "order.created",
    ]

    invalid_body = {"url": receiver.url, "event_types": ["order.payed"]}
    assert (
        "order.paid"
        in (await harness.put("/endpoints/shop", invalid_body, expected_status=422))["detail"]
    )


async def test_endpoint_receives_all_events_with_same_ids_after_outage(
    harness, receiver, monkeypatch
):
    monkeypatch.setattr(fan_out, "EVENTS_PER_PAGE", 3)
    await receiver.register_endpoint(harness)
    receiver.status = 503
    await asyncio.gather(*(harness.create_order() for _ in range(12)))
    for _ in range(5):
        await harness.drain_queues()
        harness.advance_clock(hours=1)
    rejected_messages, receiver.requests, receiver.status = receiver.list_messages(), [], 200
    await harness.drain_queues()

    event_ids = [event["id"] for event in await harness.list_resources("/events")]
    assert sorted(message["id"] for message in receiver.list_messages()) == sorted(event_ids)
    assert {message["id"] for message in rejected_messages} == set(event_ids)
    attempts = await harness.list_resources(f"/delivery-attempts?message_id={event_ids[0]}")
    assert [(attempt["number"], attempt["http_status"]) for attempt in attempts[:2]] == [
        (6, 200),
        (5, 503),
    ]
    assert (await harness.get("/endpoints/shop"))["pending"] == 0


async def test_delivery_is_retried_for_three_days_and_can_be_redelivered(harness, receiver):
    await receiver.register_endpoint(harness)
    receiver.status = 500
    await harness.create_order()
    for delay_seconds in (0, *BACKOFF_SECONDS):
        harness.advance_clock(seconds=delay_seconds)
        await harness.drain_queues()
    assert round(harness.clock_offset.total_seconds() / 86400) == 3
    assert (await harness.get("/endpoints/shop"))["failed"] == 1
    event_id = receiver.list_messages()[0]["id"]
    (failed_delivery,) = await harness.list_resources(
        f"/deliveries?status=failed&endpoint=shop&event_id={event_id}"
    )
    assert (failed_delivery["attempts"], failed_delivery["reason"]) == (14, "HTTP 500")
    assert await harness.count_rows("notices WHERE kind = 'failure'") == 1

    receiver.status, receiver.requests = 200, []
    assert (await harness.post("/endpoints/shop/redeliver"))["restarted"] == 1
    await harness.drain_queues()
    (event,) = receiver.list_messages()
    await harness.post(f"/events/{event['id']}/redeliver", {"endpoint": "shop"})
    await harness.drain_queues()
    assert receiver.list_messages() == [event, event]


async def test_unresponsive_endpoint_does_not_delay_other_endpoints(harness, receiver):
    async with (
        run_receiver() as blocked_receiver,
        run_worker(harness.services, ["fan_out", "deliveries"]),
    ):
        blocked_receiver.response_enabled.clear()
        await blocked_receiver.register_endpoint(harness, "hanging")
        await receiver.register_endpoint(harness)
        order_count = QUEUES["deliveries"].calls_per_partition + 10
        await asyncio.gather(*(harness.create_order() for _ in range(order_count)))

        async def is_delivery_complete():
            return (
                await harness.count_rows("delivery_attempts WHERE endpoint = 'shop'") == order_count
            )

        await wait_until(is_delivery_complete, timeout_seconds=15)
        assert await harness.count_rows("delivery_attempts WHERE endpoint = 'hanging'") == 0
        assert len(blocked_receiver.requests) < order_count
        blocked_receiver.response_enabled.set()


async def test_a_redirect_is_a_failure_and_is_not_followed(harness, receiver):
    await receiver.register_endpoint(harness)
    receiver.status, receiver.response_headers = 307, {"Location": "/elsewhere"}
    await harness.create_order()
    await harness.drain_queues()
    assert {path for path, _, _ in receiver.requests} == {"/hook"}
    assert (
        "redirect" in (await harness.list_resources("/delivery-attempts?failed=true"))[0]["error"]
    )


async def test_both_secrets_sign_during_a_rotation_and_only_the_new_one_after(harness, receiver):
    old_secret = (await receiver.register_endpoint(harness))["secret"]
    new_secret = (await harness.post("/endpoints/shop/rotate-secret", {"overlap_seconds": 600}))[
        "secret"
    ]
    await harness.create_order()
    await harness.drain_queues()
    assert (
        receiver.list_messages(secret=old_secret) == receiver.list_messages(secret=new_secret) != []
    )

    harness.advance_clock(seconds=601)
    await harness.create_order()
    await harness.drain_queues()
    assert len(receiver.list_messages(secret=new_secret)) == 2
    with pytest.raises(WebhookVerificationError):
        receiver.list_messages(secret=old_secret)


async def test_secret_is_returned_once_and_url_credentials_are_never_returned(harness, receiver):
    url = str(URL(receiver.url).with_user("shop").with_password("hunter2").with_query(t="hunter2"))
    secret = (await harness.put("/endpoints/shop", {"url": url}))["secret"]
    responses = [
        await harness.put("/endpoints/shop", {"url": url}),
        await harness.get("/endpoints"),
    ]
    stored_rows = await harness.execute_sql("SELECT * FROM endpoints")
    assert not any(
        sensitive_value in f"{responses}{stored_rows}" for sensitive_value in (secret, "hunter2")
    )


async def test_disabled_endpoint_retains_events_and_deleted_endpoint_receives_none(
    harness, receiver
):
    await receiver.register_endpoint(harness)
    await harness.create_order()
    await harness.drain_queues("fan_out")
    await receiver.register_endpoint(harness, enabled=False)
    await harness.create_order()
    await harness.drain_queues()
    assert receiver.requests == []

    await receiver.register_endpoint(harness, enabled=True)
    await harness.drain_queues()
    assert len(receiver.list_messages()) == 2

    await harness.create_order()
    await harness.drain_queues("fan_out")
    await harness.call_api("DELETE", "/endpoints/shop")
    await harness.drain_queues()
    assert len(receiver.list_messages()) == 2


async def test_no_outbox_jobs_are_enqueued_without_consumers(harness):
    await harness.create_order(0)
    assert await harness.count_rows("jobs") == 0


@pytest.mark.parametrize(
    "host", ["169.254.0.7", "2851995655", "0xa9.254.7", "[fe80::7]", "[::ffff:169.254.0.7]"]
)
def test_link_local_address_is_rejected_in_any_notation(host):
    with pytest.raises(ValidationError, match="link-local"):
        EndpointRequest(url=f"http://{host}/hook")


def test_a_private_address_is_accepted():
    assert EndpointRequest(url="http://10.0.0.7/hook")


async def test_hostname_that_resolves_to_blocked_address_is_not_contacted(
    harness, receiver, monkeypatch
):
    await receiver.register_endpoint(harness, url=str(URL(receiver.url).with_host("localhost")))
    # Treat loopback as link-local, so that a broken check would reach only this test's server.
    monkeypatch.setattr(http, "is_link_local", lambda host: ip_address(host).is_loopback)
    await harness.create_order()
    await harness.drain_queues()
    assert "link-local" in (await harness.list_resources("/delivery-attempts"))[0]["error"]
    assert receiver.requests == []
