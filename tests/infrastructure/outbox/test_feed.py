import asyncio

INSERT_EVENT_SQL = """INSERT INTO events (type, subject_id, data, created_at)
SELECT type, subject_id, data, now() FROM events LIMIT 1 RETURNING id"""


async def test_neither_feed_nor_push_skips_an_event_that_commits_out_of_order(harness, receiver):
    await receiver.register_endpoint(harness)
    feed_event_ids, is_writing = [], True

    async def poll_feed():
        cursor = "0"
        while True:
            was_writing = is_writing
            page = await harness.get(f"/events?limit=7&cursor={cursor}")
            feed_event_ids.extend(event["id"] for event in page["data"])
            cursor = page["next_cursor"]
            if not (was_writing or page["has_more"]):
                return

    async def create_orders(customer_id):
        for _ in range(5):
            await harness.create_order(customer_id=customer_id)

    feed_task = asyncio.create_task(poll_feed())
    await create_orders("early")
    async with harness.db.open_transaction() as slow_conn:
        slow_position = await slow_conn.fetchval(INSERT_EVENT_SQL)
        await asyncio.gather(*(create_orders(f"c{index}") for index in range(6)))
        push_task = asyncio.create_task(harness.drain_queues())
        await asyncio.sleep(0.4)
    is_writing = False
    await asyncio.gather(feed_task, push_task)
    await harness.run_maintenance_tasks("catch_up_listeners")
    await harness.drain_queues()

    stored_event_ids = [
        row[0]
        for row in await harness.execute_sql("SELECT event_id FROM published_events ORDER BY id")
    ]
    assert (slow_position, len(stored_event_ids)) == (6, 36)
    assert feed_event_ids == stored_event_ids
    assert sorted(message["id"] for message in receiver.list_messages()) == sorted(stored_event_ids)


async def test_long_poll_waits_for_matching_event(harness):
    poll_task = asyncio.create_task(harness.get("/events?wait_seconds=20&type=wallet.*"))
    await harness.create_order()
    await asyncio.sleep(0.25)
    assert not poll_task.done()
    await harness.credit_wallet(5)
    assert [event["type"] for event in (await poll_task)["data"]] == ["wallet.credited"]


async def test_cursor_that_would_skip_events_is_rejected(harness):
    await harness.create_order()
    expired_cursor = (await harness.get("/events"))["next_cursor"]
    await harness.create_order()
    current_cursor = (await harness.get("/events"))["next_cursor"]
    harness.advance_clock(days=31)
    await harness.run_maintenance_tasks("purge_outbox")

    assert (await harness.get(f"/events?cursor={expired_cursor}", expected_status=409))[
        "code"
    ] == "cursor_expired"
    assert (await harness.get("/events?cursor=99", expected_status=409))["code"] == "cursor_ahead"
    assert (await harness.get(f"/events?cursor={current_cursor}"))["data"] == []
    order = await harness.create_order()
    assert [event["subject_id"] for event in await harness.list_resources("/events")] == [
        order["id"]
    ]


async def test_retention_keeps_recent_and_undelivered_events(harness, receiver):
    await receiver.register_endpoint(harness)
    await harness.create_order(0)
    harness.advance_clock(days=31)
    await harness.run_maintenance_tasks("purge_outbox")
    await harness.drain_queues("fan_out")
    await harness.run_maintenance_tasks("purge_outbox")
    assert await harness.count_rows("events") == 1
    await harness.drain_queues()
    assert len(receiver.list_messages()) == 1

    harness.advance_clock(days=31)
    recent_order = await harness.create_order()
    await harness.drain_queues()
    await harness.run_maintenance_tasks("purge_outbox")
    assert [event["subject_id"] for event in await harness.list_resources("/events")] == [
        recent_order["id"]
    ]
    assert (await harness.count_rows("notices"), await harness.count_rows("delivery_attempts")) == (
        0,
        1,
    )


async def test_order_event_data_matches_api_response(harness, stripe):
    order = await harness.create_order(metadata={"note": 'é "x"\n', "lines": [1, 2.5, None]})
    await harness.pay_order(stripe, order)
    [event] = await harness.list_resources("/events?type=order.paid")
    order_view = await harness.reload_resource(order)
    assert event["data"] == {
        name: value
        for name, value in order_view.items()
        if name not in ("payments", "fulfillments")
    }


async def test_event_lookup_requires_exact_id(harness):
    await harness.create_order()
    (event,) = (await harness.get("/events"))["data"]
    assert await harness.get(f"/events/{event['id']}") == event

    # The same position with a different timestamp, as after a database restore.
    pre_restore_id = "evt_" + "0" * 14 + event["id"][-12:]
    for unknown_id in (pre_restore_id, "evt_" + "f" * 26, "evt_nonsense"):
        assert (await harness.get(f"/events/{unknown_id}", expected_status=404))[
            "code"
        ] == "event_not_found"
