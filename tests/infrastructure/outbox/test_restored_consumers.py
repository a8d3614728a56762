"""What consumers receive from a database that was restored to an earlier moment."""

from contextlib import AsyncExitStack
from urllib.parse import quote, urlsplit

import pytest

from tests.commerce.support import buy_plan, enable_renewal, put_plan
from tests.harness import open_harness
from tests.money_movement.support import create_refund
from tests.support import create_stripe_payment

ORDER_BODY = {"customer_id": "ann", "operation": "goods", "currency": "EUR", "subtotal_minor": 300}


@pytest.fixture
async def copy_installation(harness, databases):
    """Return a function that opens a copy of the current database: a backup, once restored."""
    source_name = urlsplit(harness.db.settings.database_url.get_secret_value()).path[1:]
    async with AsyncExitStack() as stack:

        async def open_copy():
            await databases.execute_sql(f"ALTER DATABASE {source_name} ALLOW_CONNECTIONS false")
            await databases.execute_sql(
                "SELECT pg_terminate_backend(pid) FROM pg_stat_activity"
                f" WHERE datname = '{source_name}'"
            )
            name, settings = await databases.create_database(source_name)
            await databases.execute_sql(f"ALTER DATABASE {source_name} ALLOW_CONNECTIONS true")
            stack.push_async_callback(databases.execute_sql, f"DROP DATABASE {name} (FORCE)")
            return await stack.enter_async_context(open_harness(settings))

        yield open_copy


async def list_message_ids(installation):
    """Return the sorted `(type, id)` of each event and fulfillment."""
    messages = await installation.list_resources("/events")
    messages += await installation.list_resources("/fulfillments")
    return sorted((message.get("type", "fulfillment"), message["id"]) for message in messages)


async def test_provider_events_that_are_applied_again_emit_the_same_ids(
    harness, stripe, copy_installation
):
    deliveries = []
    for operation, paid_minor in (("goods", 1000), ("topup", 1000), ("goods", 400)):
        payment = await harness.create_checkout(await harness.create_order(1000, operation))
        deliveries += stripe.pay_checkout(payment["checkout_url"], paid_minor)
    restored = await copy_installation()

    for installation in (harness, restored):
        await installation.deliver_webhooks(*deliveries)
        (fulfillment,) = await installation.list_resources("/fulfillments")
        await installation.post(f"/fulfillments/{fulfillment['id']}/acknowledge")

    message_ids = await list_message_ids(harness)
    assert await list_message_ids(restored) == message_ids
    assert {type for type, _ in message_ids} == {
        *("order.created", "order.paid", "order.fulfilled", "fulfillment"),
        *("wallet.credited", "payment.unapplied", "case.opened"),
    }


async def test_repeated_requests_emit_the_same_ids_and_other_requests_do_not(
    harness, copy_installation
):
    restored = await copy_installation()
    credit_body = {"currency": "EUR", "amount_minor": 5000, "reason": "goodwill"}
    for installation in (harness, restored):
        await installation.post(
            "/customers/ann/wallet-adjustments", credit_body, idempotency_key="credit"
        )
        await installation.post("/orders", ORDER_BODY, idempotency_key="first")
    shared_ids = await list_message_ids(harness)
    assert (await list_message_ids(restored), len(shared_ids)) == (shared_ids, 4)

    for installation, sku in ((harness, "hat"), (restored, "scarf")):
        await installation.post("/orders", ORDER_BODY, idempotency_key=sku)
        body = ORDER_BODY | {"metadata": {"sku": sku}}
        await installation.post("/orders", body, idempotency_key="reused")
    assert {*await list_message_ids(harness)} & {*await list_message_ids(restored)} == {*shared_ids}


async def test_renewal_that_runs_again_emits_the_same_ids(harness, copy_installation):
    await put_plan(harness)
    await harness.credit_wallet(5000)
    await enable_renewal(harness, await buy_plan(harness))
    restored = await copy_installation()
    for installation in (harness, restored):
        for _ in range(2):
            installation.advance_clock(days=29)
            await installation.run_maintenance_tasks("renew_subscriptions")

    message_ids = await list_message_ids(harness)
    assert await list_message_ids(restored) == message_ids
    assert len({id for type, id in message_ids if type == "renewal.succeeded"}) == 2


async def test_renewal_of_another_period_has_another_id(harness, copy_installation):
    await put_plan(harness)
    await harness.credit_wallet(5000)
    order = await buy_plan(harness)
    await enable_renewal(harness, order)
    restored = await copy_installation()
    await buy_plan(restored, operation="extension")
    renewal_ids = set()
    for installation, days in ((harness, 29), (restored, 59)):
        installation.advance_clock(days=days)
        await installation.run_maintenance_tasks("renew_subscriptions")
        (event,) = await installation.list_resources("/events?type=renewal.succeeded")
        renewal_ids.add(event["id"])
    assert len(renewal_ids) == 2


async def test_refund_and_dispute_that_are_reported_again_emit_the_same_ids(
    harness, stripe, copy_installation
):
    _, payment, deliveries = await create_stripe_payment(harness, stripe)
    await harness.deliver_webhooks(*deliveries)
    payment = await harness.reload_resource(payment)
    stripe.take_deliveries()
    restored = await copy_installation()

    await create_refund(harness, payment, 400)
    await harness.drain_queues()
    stripe.open_dispute(payment["provider_reference"], 600)
    deliveries = stripe.take_deliveries()
    for installation in (harness, restored):
        await installation.deliver_webhooks(*deliveries)

    message_ids = await list_message_ids(harness)
    assert await list_message_ids(restored) == message_ids
    assert {"refund.created", "refund.succeeded", "dispute.opened"} <= dict(message_ids).keys()


async def test_fulfillments_are_listed_and_filtered_by_their_own_time(harness):
    await harness.credit_wallet(10_000)
    order_ids = [(await harness.create_order(100))["id"] for _ in range(6)]
    listed, query = [], "limit=2"
    while query:
        page = await harness.get(f"/fulfillments?{query}")
        listed += page["data"]
        query = page["next_cursor"] and f"limit=2&cursor={page['next_cursor']}"
    assert [fulfillment["order"]["id"] for fulfillment in listed] == order_ids[::-1]

    boundary = quote(listed[2]["created_at"])
    assert await harness.list_resources(f"/fulfillments?created_from={boundary}") == listed[:3]
    assert await harness.list_resources(f"/fulfillments?created_before={boundary}") == listed[3:]


async def test_cursor_from_the_lost_interval_is_rejected_after_its_position_is_reused(
    harness, copy_installation
):
    await harness.create_order()
    restored_cursor = (await harness.get("/events"))["next_cursor"]
    restored = await copy_installation()
    await harness.create_order()
    lost_cursor = (await harness.get("/events"))["next_cursor"]

    order_ids = []
    for _ in range(3):
        problem = await restored.get(f"/events?cursor={lost_cursor}", expected_status=409)
        assert problem["code"] == "cursor_ahead"
        order_ids.append((await restored.create_order())["id"])
    for cursor in (restored_cursor, "1"):  # 0.1.0 issued only the position
        events = await restored.list_resources(f"/events?cursor={cursor}")
        assert [event["subject_id"] for event in events] == order_ids
