"""Readiness reports a database that cannot be written, and work resumes when it can."""

import asyncio
import struct
from contextlib import asynccontextmanager
from urllib.parse import urlsplit

import pytest

from ledgerhook.processor.infrastructure.db import database, watchdog
from ledgerhook.processor.infrastructure.db.watermark import get_commit_watermark
from ledgerhook.processor.infrastructure.maintenance_tasks import process_due_keys
from ledgerhook.processor.startup import open_services
from ledgerhook.workers.worker import run_worker
from tests.harness import open_harness, wait_until
from tests.infrastructure.db.proxy import run_proxy
from tests.operations.support import (
    copy_settings,
    get_http_status,
    run_metrics_server,
    scrape_metrics,
)
from tests.support import PAID_ORDER_BALANCES, create_stripe_payment, open_connection

OTHER_SESSIONS_SQL = (
    "pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"
)


@pytest.fixture(autouse=True)
def short_timeouts(monkeypatch):
    monkeypatch.setattr(watchdog, "CHECK_INTERVAL_SECONDS", 0.05)
    monkeypatch.setattr(watchdog, "RESPONSE_TIMEOUT_SECONDS", 0.3)
    monkeypatch.setattr(watchdog, "FROZEN_CLIENT_TIMEOUT_SECONDS", 0.2)


async def get_readiness(harness):
    """Return the status of `/readyz` and the value of `ledgerhook_database_up`."""
    async with run_metrics_server(harness) as url:
        metrics = await scrape_metrics(harness, url)
    status = await get_http_status(harness, f"{harness.url}/readyz")
    return status, metrics.sum_samples("database_up")


async def fill_pool(db):
    await asyncio.gather(*(db.fetch_rows("SELECT pg_sleep(0.05)") for _ in range(5)))


async def test_read_only_database_is_reported_and_writes_resume_at_once(harness, stripe):
    _, _, deliveries = await create_stripe_payment(harness, stripe)
    async with open_connection(harness) as conn:
        name = await conn.fetchval("SELECT current_database()")
        await conn.execute(f"ALTER DATABASE {name} SET default_transaction_read_only = on")
        await conn.execute(f"SELECT pg_terminate_backend(pid) FROM {OTHER_SESSIONS_SQL}")
        await harness.post_webhooks(deliveries[0], expected_status=503)
        assert await get_readiness(harness) == (503, 0)
        await fill_pool(harness.db)
        await conn.execute(f"ALTER DATABASE {name} RESET default_transaction_read_only")

    await harness.deliver_webhooks(*deliveries)
    assert await harness.get_balances() == PAID_ORDER_BALANCES
    assert await get_readiness(harness) == (200, 1)


async def test_database_that_cannot_allocate_disk_space_is_not_ready(harness):
    async with open_connection(harness) as conn:
        name = await conn.fetchval("SELECT current_database()")
        await conn.execute(f"ALTER DATABASE {name} SET temp_file_limit = 0")
    async with open_harness(harness.db.settings) as limited_harness:
        assert await get_readiness(limited_harness) == (503, 0)


async def test_write_that_found_the_disk_full_is_reported(harness, monkeypatch):
    monkeypatch.setattr(database, "DISK_FULL_REPORT_SECONDS", 60)
    with pytest.raises(database.DatabaseUnavailableError):
        await harness.db.execute_bulk_write("DO $$ BEGIN RAISE disk_full; END $$")
    assert await get_readiness(harness) == (503, 0)


async def test_half_open_connections_are_all_replaced_before_any_query_times_out(harness, stripe):
    _, _, deliveries = await create_stripe_payment(harness, stripe)
    async with (
        run_proxy(harness.db.settings) as proxy,
        open_harness(proxy.build_settings(harness.db.settings)) as proxied_harness,
    ):
        await fill_pool(proxied_harness.db)
        proxy.silence_connections()
        await proxied_harness.deliver_webhooks(*deliveries)
        assert await proxied_harness.get_balances() == PAID_ORDER_BALANCES


async def test_one_half_open_connection_is_replaced_when_its_session_ends(harness):
    async with (
        run_proxy(harness.db.settings) as proxy,
        open_services(proxy.build_settings(harness.db.settings)) as services,
    ):
        ((pid,),) = await services.db.fetch_rows("SELECT pg_backend_pid()")
        proxy.silenced_writers.add(proxy.client_writers[-1])
        await harness.execute_sql("SELECT pg_terminate_backend($1)", pid)
        assert await services.db.fetch_rows("SELECT 1") == [(1,)]


async def test_idle_half_open_connections_cost_one_timeout_together(harness, monkeypatch):
    async with (
        run_proxy(harness.db.settings) as proxy,
        open_services(proxy.build_settings(harness.db.settings)) as services,
    ):
        await fill_pool(services.db)
        monkeypatch.setattr(database, "CONNECT_TIMEOUT_SECONDS", 0.5)
        proxy.silenced_writers.update(proxy.client_writers[1:])  # all but the watchdog's
        assert await services.db.fetch_rows("SELECT 1") == [(1,)]


async def test_unresponsive_host_is_reported_until_it_responds(harness, monkeypatch):
    monkeypatch.setattr(
        "ledgerhook.processor.infrastructure.db.connector.CONNECT_TIMEOUT_SECONDS", 0.5
    )
    monkeypatch.setattr(database, "PROBE_TIMEOUT_SECONDS", 0.3)
    async with (
        run_proxy(harness.db.settings) as proxy,
        open_services(proxy.build_settings(harness.db.settings)) as services,
    ):
        await fill_pool(services.db)
        proxy.is_silent = True
        proxy.silence_connections()
        assert not await services.db.is_writable()
        proxy.is_silent = False
        await wait_until(services.db.is_writable)


@asynccontextmanager
async def open_freezable_connection(harness):
    """Yield a connection that is named as Ledgerhook's, and its transport."""
    async with open_connection(harness) as conn:
        await conn.execute("SET application_name = ledgerhook")
        yield conn, conn._transport


@pytest.mark.parametrize("state", ["between_parse_and_bind", "receiving_rows"])
async def test_frozen_client_releases_its_locks_and_the_watermark(harness, state):
    async with open_freezable_connection(harness) as (conn, transport):
        await database.begin_transaction(conn, "begin_write")
        await conn.execute("LOCK events IN ROW EXCLUSIVE MODE")
        transport.pause_reading()
        query = b"SELECT repeat('x', 30000) FROM generate_series(1, 2000)\0"
        kind, body = (b"Q", query) if state == "receiving_rows" else (b"P", b"\0" + query + b"\0\0")
        transport.write(kind + struct.pack("!I", len(body) + 4) + body)
        assert await get_commit_watermark(harness.db, "events", timeout_seconds=5) == 0


async def test_slow_statement_and_slow_export_reader_are_not_terminated(harness):
    async with (
        open_freezable_connection(harness) as (conn, transport),
        harness.db.open_transaction("begin_long_write") as write_conn,
    ):
        await database.begin_transaction(conn, "begin_report")
        transport.pause_reading()
        export = asyncio.create_task(
            conn.execute("SELECT repeat('x', 30000) FROM generate_series(1, 500)")
        )
        await write_conn.execute("SELECT pg_sleep(0.6)")
        transport.resume_reading()
        assert await export == "SELECT 500"


async def test_database_timeouts_and_formats_do_not_apply_to_transactions(harness):
    name = urlsplit(harness.db.settings.database_url.get_secret_value()).path[1:]
    for setting in ("statement_timeout = 100", "idle_in_transaction_session_timeout = 100"):
        await harness.execute_sql(f"ALTER DATABASE {name} SET {setting}")
    await harness.execute_sql(f"ALTER DATABASE {name} SET TimeZone = 'Asia/Tokyo'")
    await harness.execute_sql(f"ALTER DATABASE {name} SET DateStyle = German")

    async def run_slow_transaction(db, begin_query):
        async with db.open_transaction(begin_query) as conn:
            await asyncio.sleep(0.15)
            return await conn.fetchval("SELECT to_timestamp(0)::text FROM pg_sleep(0.15)")

    async with open_services(harness.db.settings) as services:
        begin_queries = ("begin_write", "begin_long_write", "begin_lookup", "begin_report")
        results = await asyncio.gather(
            *(run_slow_transaction(services.db, query) for query in begin_queries)
        )
    assert set(results) == {"1970-01-01 00:00:00+00"}


async def test_commit_listener_that_raises_neither_fails_nor_repeats_the_batch(harness):
    executed_indexes = []
    harness.db.on_commit.append(lambda _uow: 1 / 0)
    results = await harness.db.commit_commands(
        [lambda _uow, index=index: executed_indexes.append(index) for index in range(2)]
    )
    assert (results, executed_indexes) == ([None, None], [0, 1])


async def test_concurrent_maintenance_tasks_share_two_connections(harness):
    async with open_services(
        copy_settings(harness.db.settings, database_connections=2)
    ) as services:
        counts = await asyncio.gather(
            *(
                process_due_keys(services.db, "SELECT $1::timestamptz", lambda _uow, _key: None)
                for _ in range(4)
            )
        )
    assert counts == [1, 1, 1, 1]


async def test_autocommit_write_is_not_rejected_by_a_stricter_default_isolation_level(harness):
    name = urlsplit(harness.db.settings.database_url.get_secret_value()).path[1:]
    await harness.execute_sql(
        f"ALTER DATABASE {name} SET default_transaction_isolation = serializable"
    )
    sql = "UPDATE installation SET maintenance = false FROM pg_sleep(0.02) RETURNING id"
    async with open_services(harness.db.settings) as services:
        results = await asyncio.gather(*(services.db.execute_autocommit(sql) for _ in range(8)))
    assert results == [[(1,)]] * 8


async def test_payment_settles_while_redis_does_not_respond(harness, stripe):
    _, _, deliveries = await create_stripe_payment(harness, stripe)
    async with run_proxy(harness.db.settings) as proxy:
        proxy.is_silent = True
        settings = copy_settings(harness.db.settings, redis_url=f"redis://{proxy.host}")
        async with (
            open_harness(settings) as isolated_harness,
            run_worker(isolated_harness.services, ["webhooks"]),
        ):
            await isolated_harness.post_webhooks(*deliveries)
            assert await wait_until(harness.get_balances, timeout_seconds=15) == PAID_ORDER_BALANCES
            proxy.close_sockets()  # or shutdown waits for their timeouts
