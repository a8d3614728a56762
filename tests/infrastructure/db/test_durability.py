"""A 2xx or an external call follows a commit that is flushed and synchronously replicated."""

import asyncio
from contextlib import asynccontextmanager
from unittest.mock import AsyncMock

import asyncpg
import pytest

from ledgerhook.local.instances import run_private_servers
from tests.conftest import DatabaseFactory
from tests.harness import wait_until
from tests.inline_runner import InlineRunner
from tests.money_movement.support import create_refund
from tests.support import create_stripe_payment, open_connection


async def configure_server(url, **settings):
    """Apply `settings`, and wait until new sessions have them."""
    conn = await asyncpg.connect(url)
    for name, value in settings.items():
        await conn.execute(f"ALTER SYSTEM SET {name} = '{value}'")
    await conn.execute("SELECT pg_reload_conf()")
    await wait_until(lambda: conn.fetchval("SELECT current_setting($1) = $2", name, value))
    await conn.close()


@pytest.fixture(scope="module")
def databases():
    """Replaces the shared server, because these tests crash and reconfigure theirs."""
    with run_private_servers(durable=False) as servers:
        asyncio.run(
            configure_server(
                servers.database_url,
                wal_writer_delay="10s",
                client_min_messages="error",
                synchronous_commit="off",
            )
        )
        yield DatabaseFactory(servers)


@asynccontextmanager
async def require_absent_standby(harness):
    """Name a standby that never connects, and cancel each wait for it, as a timeout does."""
    url = harness.db.settings.database_url.get_secret_value()
    async with open_connection(harness) as conn:
        cancel_sql = (
            "SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep'"
        )

        async def cancel_waits():
            while True:
                await conn.execute(cancel_sql)
                await asyncio.sleep(0.02)

        async def is_standby_required():
            return not await harness.db.is_writable()

        await configure_server(url, synchronous_standby_names="absent")
        task = asyncio.create_task(cancel_waits())
        try:
            await wait_until(is_standby_required, timeout_seconds=5)
            yield
        finally:
            await configure_server(url, synchronous_standby_names="")
            await wait_until(harness.db.is_writable)
            task.cancel()


@pytest.mark.parametrize("last_write", ["webhook", "api_request"])
async def test_acknowledged_write_survives_a_crash_with_synchronous_commit_off(
    databases, harness, stripe, last_write
):
    _, _, deliveries = await create_stripe_payment(harness, stripe)
    await harness.post_webhooks(*deliveries)
    if last_write == "api_request":
        await harness.credit_wallet(400)
    databases.servers.postgres.kill()
    await asyncio.to_thread(databases.servers.postgres.start)

    assert await harness.count_rows("provider_webhook_events") == len(deliveries)
    assert await harness.count_rows("ledger_transactions") == (last_write == "api_request")


async def test_unreplicated_row_causes_no_2xx_and_no_provider_call(harness, stripe):
    payment = await harness.pay_order(stripe, await harness.create_order())
    _, _, (delivery, *_) = await create_stripe_payment(harness, stripe)
    claim_path = "/fulfillments/claim"
    await harness.post(claim_path, idempotency_key="claim")
    webhook_count = await harness.count_rows("provider_webhook_events")
    async with require_absent_standby(harness):
        for _ in range(2):  # the repetition finds the first attempt's local commit
            await harness.post_webhooks(delivery, expected_status=503)
            await create_refund(harness, payment, 400, idempotency_key="a", expected_status=503)
        assert await harness.count_rows("provider_webhook_events") == webhook_count + 1
        assert await harness.count_rows("refunds") == 1
        await harness.post(claim_path, idempotency_key="claim", expected_status=503)
        await harness.get("/events", expected_status=503)
        runner = InlineRunner(harness.services, ["refunds"])
        assert await runner.poll_due_jobs() == 1
        await runner.wait_until_idle()
        assert stripe.get_balance_minor() == 2000

    await harness.post_webhooks(delivery)
    await create_refund(harness, payment, 400, idempotency_key="a")
    harness.advance_clock(seconds=6)
    await harness.drain_queues()
    assert stripe.get_balance_minor() == 1600


async def test_get_shows_no_unreplicated_row_and_waits_only_with_a_standby(harness, monkeypatch):
    async def wait_for_watchdog(is_synchronous):
        async def is_setting_known():
            return harness.db.pool.may_replicate_synchronously == is_synchronous

        await wait_until(is_setting_known)

    wait = AsyncMock(wraps=harness.db.wait_for_replication)
    monkeypatch.setattr(harness.db, "wait_for_replication", wait)
    await wait_for_watchdog(False)
    assert (await harness.list_resources("/orders"), wait.await_count) == ([], 0)

    async with require_absent_standby(harness):
        await wait_for_watchdog(True)
        body = {"customer_id": "ann", "operation": "goods", "currency": "EUR", "subtotal_minor": 0}
        await harness.post("/orders", body, expected_status=503)
        await harness.get("/orders", expected_status=503)
        await harness.get("/status")
    assert [order["state"] for order in await harness.list_resources("/orders")] == ["paid"]


async def test_synchronous_commit_is_raised_to_on_and_never_lowered(harness):
    effective_levels = {}
    async with open_connection(harness) as conn:
        for level in ("off", "local", "remote_write", "on", "remote_apply"):
            async with conn.transaction():
                await conn.execute(
                    f"SET LOCAL synchronous_commit = {level}; SELECT require_durable_commit()"
                )
                effective_levels[level] = await conn.fetchval("SHOW synchronous_commit")
    assert effective_levels.pop("remote_apply") == "remote_apply"
    assert set(effective_levels.values()) == {"on"}
