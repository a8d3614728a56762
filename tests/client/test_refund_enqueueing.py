"""A refund that a service enqueues is paid once, however often it is processed."""

import asyncio

import asyncpg
import dramatiq
import pytest
from dramatiq.brokers.stub import StubBroker

from examples.refund_outbox import SCHEMA, enqueue_refund, relay_due_refunds
from ledgerhook.client import Ledgerhook, Unreachable
from ledgerhook.client.actors import create_refund_actor
from ledgerhook.client.transport import Transport


@pytest.fixture
async def payment(harness, stripe, monkeypatch):
    """A paid payment. The client loses the response to its first request."""
    send_request, errors = Transport._send_request, [Unreachable("no response")]

    async def drop_first_response(*arguments):
        response = await send_request(*arguments)
        if errors:
            raise errors.pop()
        return response

    monkeypatch.setattr(Transport, "_send_request", drop_first_response)
    return await harness.pay_order(stripe, await harness.create_order(1000))


async def test_actor_retries_only_transient_errors_and_pays_once(harness, stripe, payment):
    broker = StubBroker(fail_fast_default=False)
    actor = create_refund_actor(broker, harness.url, harness.api_key, min_backoff=1)
    arguments = {"payment_id": payment["id"], "reason": "a return", "amount_minor": 300}
    for operation_id in ("return-1", "return-1", "return-2"):
        actor.send(operation_id, **arguments)
    actor.send("too-large", **arguments | {"amount_minor": 5000})
    actor.send("no-payment", reason="a return")
    actor.send("misspelled", **arguments, amount=1)
    worker = dramatiq.Worker(broker, worker_timeout=20, worker_threads=1)
    worker.start()
    try:
        await asyncio.to_thread(broker.join, actor.queue_name, timeout=20_000)
    finally:
        await asyncio.to_thread(worker.stop)
    await harness.drain_queues()

    assert stripe.get_balance_minor() == 400
    assert [(message.args, message.options.get("retries")) for message in broker.dead_letters] == [
        ((operation_id,), None) for operation_id in ("too-large", "no-payment", "misspelled")
    ]


async def test_outbox_relays_each_committed_refund_once(harness, stripe, payment):
    arguments = {"order_id": payment["order_id"], "reason": "a return"}
    conn = await asyncpg.connect(harness.db.settings.database_url.get_secret_value())
    await conn.execute(SCHEMA)
    with pytest.raises(RuntimeError):
        async with conn.transaction():
            await enqueue_refund(conn, "rolled-back", amount_minor=100, **arguments)
            raise RuntimeError
    await enqueue_refund(conn, "return-1", amount_minor=300, **arguments)
    await enqueue_refund(conn, "too-large", amount_minor=5000, **arguments)
    async with Ledgerhook(harness.url, harness.api_key, retries=0) as client:
        for _ in range(2):
            await relay_due_refunds(conn, client)
            await conn.execute("UPDATE refund_outbox SET due_at = now() WHERE due_at IS NOT NULL")
    accepted_row, rejected_row = await conn.fetch("SELECT * FROM refund_outbox ORDER BY 1")
    await conn.close()
    await harness.drain_queues()

    assert (stripe.get_balance_minor(), len(accepted_row["refund_ids"])) == (700, 1)
    assert (rejected_row["due_at"], "refund_too_large" in rejected_row["error"]) == (None, True)
