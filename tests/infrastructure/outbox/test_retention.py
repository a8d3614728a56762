"""Retention keeps what a consumer has yet to receive."""

from ledgerhook.processor.infrastructure.outbox import fan_out


async def purge_after_retention(harness):
    harness.advance_clock(days=31)
    await harness.run_maintenance_tasks("purge_outbox")


async def test_disabled_endpoint_receives_events_older_than_retention(harness, receiver):
    await receiver.register_endpoint(harness, enabled=False)
    order = await harness.create_order()
    await harness.drain_queues()
    assert (await harness.get("/status"))["endpoints_blocking_purge"] == []
    await purge_after_retention(harness)
    assert (await harness.get("/status"))["endpoints_blocking_purge"] == ["shop"]

    await receiver.register_endpoint(harness, enabled=True)
    await harness.drain_queues()
    assert (await harness.get("/status"))["endpoints_blocking_purge"] == []
    assert [message["subject_id"] for message in receiver.list_messages()] == [order["id"]]


async def test_failed_delivery_keeps_its_event_and_no_other(harness, receiver):
    await receiver.register_endpoint(harness)
    order = await harness.create_order()
    await harness.drain_queues("fan_out")
    await harness.execute_sql(
        "UPDATE jobs SET due_at = NULL, attempts = 14 WHERE queue = 'deliveries'"
    )
    await harness.create_order()
    await harness.drain_queues()
    cursor = (await harness.get("/events"))["next_cursor"]
    await purge_after_retention(harness)
    assert await harness.count_rows("events") == 1

    assert await harness.post("/endpoints/shop/redeliver") == {"restarted": 1}
    await harness.drain_queues()
    assert receiver.list_messages()[-1]["subject_id"] == order["id"]
    await harness.run_maintenance_tasks("purge_outbox")
    assert await harness.count_rows("events") == 0
    assert await harness.list_resources(f"/events?cursor={cursor}") == []


async def test_channel_receives_notifications_older_than_retention(harness, receiver):
    await harness.put("/notice-channels/team", {"kind": "slack", "url": receiver.url})
    order = await harness.create_order(0)
    await purge_after_retention(harness)
    await harness.drain_queues()
    assert [order["id"].encode() in body for _, _, body in receiver.requests] == [True]
    await harness.run_maintenance_tasks("purge_outbox")
    assert await harness.count_rows("notices") == 0


async def test_first_consumer_is_offered_fulfillments_older_than_retention(
    harness, receiver, monkeypatch
):
    monkeypatch.setattr(fan_out, "EVENTS_PER_PAGE", 2)
    delivered_id, *order_ids = [(await harness.create_order(0))["id"] for _ in range(4)]
    await harness.post(f"/fulfillments/{delivered_id}/acknowledge")
    await purge_after_retention(harness)
    assert await harness.count_rows("events") == 0
    order_ids.append((await harness.create_order(0))["id"])

    await receiver.register_endpoint(harness, fulfills=True, event_types=[])
    await harness.drain_queues()
    assert sorted(message["subject_id"] for message in receiver.list_messages()) == order_ids
