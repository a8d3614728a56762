import asyncio
import json


def list_message_texts(receiver):
    return [json.loads(body)["text"] for _, _, body in receiver.requests]


async def test_notification_includes_order_id_and_no_customer_data(harness, stripe, receiver):
    await harness.put("/notice-channels/ops", {"kind": "Slack", "url": receiver.url})
    order = await harness.create_order(
        1999, customer_id="ann@example.com", metadata={"phone": "555"}
    )
    await harness.pay_order(stripe, order)
    harness.advance_clock(minutes=1)
    await harness.drain_queues()
    assert list_message_texts(receiver) == [f"[test] Paid: goods, 19.99 EUR, {order['id']}"]


async def test_notifications_queued_during_channel_outage_are_sent_as_one_summary(
    harness, receiver
):
    await harness.put("/notice-channels/ops", {"kind": "slack", "url": receiver.url})
    await harness.credit_wallet(3000)
    receiver.status = 429
    await harness.create_order(100)
    await harness.drain_queues()
    assert (await harness.list_resources("/notice-channels"))[0]["error"] == "HTTP 429"

    await asyncio.gather(*(harness.create_order(100) for _ in range(29)))
    await harness.drain_queues("fan_out")
    receiver.status, receiver.requests = 200, []
    harness.advance_clock(minutes=1)
    await harness.drain_queues()
    (text,) = list_message_texts(receiver)
    assert "30 times, 30.00 EUR in all" in text


async def test_telegram_channel_receives_only_subscribed_notification_types(
    harness, stripe, receiver
):
    channel = {"kind": "telegram", "bot_token": "12:abc", "chat_id": -100, "notices": ["case"]}
    response = await harness.put("/notice-channels/ops", channel | {"api_url": receiver.url})
    await harness.create_order(0)
    await harness.pay_order(stripe, await harness.create_order(), 400)

    ((path, _, body),) = receiver.requests
    assert (path, json.loads(body)["chat_id"]) == ("/hook/bot12:abc/sendMessage", "-100")
    assert list_message_texts(receiver)[0].startswith(
        "[test] Case opened: underpayment, 4.00 EUR, case_"
    )
    assert "12:abc" not in f"{response}{await harness.execute_sql('SELECT * FROM notice_channels')}"
