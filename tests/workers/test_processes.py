"""Processes recover automatically, shut down gracefully, and report startup errors in one line."""

import asyncio
import os
import signal
import subprocess

import pytest
import redis
from pydantic import SecretStr

from ledgerhook.processor.base.errors import SetupError
from ledgerhook.processor.base.settings import read_settings
from ledgerhook.processor.infrastructure.db.migrations import MIGRATIONS, apply_migrations
from ledgerhook.processor.startup import open_checked_services, open_services
from ledgerhook.workers.worker import run_worker
from tests.harness import ENCRYPTION_KEY, AppHarness, open_harness, wait_until
from tests.support import (
    CLI_COMMAND,
    PAID_ORDER_BALANCES,
    CliProcess,
    create_stripe_payment,
    modify_stripe_delivery,
    open_connection,
    wait_for_blocked_query,
)


async def test_two_servers_and_worker_settle_once_and_shut_down_gracefully(
    harness, stripe, tmp_path
):
    order, payment, deliveries = await create_stripe_payment(harness, stripe)
    delivery = modify_stripe_delivery(
        deliveries[0], {"id": "evt_1"}, receipt_email="ann@example.com"
    )
    with (
        CliProcess(harness, tmp_path, "serve", "--port", "0") as first_server,
        CliProcess(harness, tmp_path, "serve", "--port", "0") as second_server,
        CliProcess(harness, tmp_path, "worker") as worker,
    ):
        urls = [
            (await server.wait_for_log_event("serving"))["url"]
            for server in (first_server, second_server)
        ]
        senders = [AppHarness(harness.services, url, harness.http) for url in urls]
        await asyncio.gather(*(sender.post_webhooks(delivery) for sender in senders * 10))
        line = await worker.wait_for_log_event("payment_classified")

        async with open_connection(harness) as conn:
            await conn.execute("BEGIN; LOCK provider_webhook_events IN SHARE MODE")
            in_flight_request = asyncio.create_task(senders[0].post_webhooks(deliveries[1]))
            await wait_for_blocked_query(harness)
            for process in (second_server, worker, first_server):
                process.process.send_signal(signal.SIGTERM)
            await first_server.wait_for_log_event("stopping")
        await in_flight_request
        for process in (first_server, second_server, worker):
            assert await asyncio.to_thread(process.process.wait) == 0
            assert "example.com" not in str(process.read_log())

    expected_ids = {"event_id": "evt_1", "order_id": order["id"], "payment_id": payment["id"]}
    assert expected_ids.items() <= line.items()
    assert (await harness.count_rows("provider_webhook_events"), await harness.get_balances()) == (
        2,
        PAID_ORDER_BALANCES,
    )


async def test_worker_killed_mid_batch_neither_loses_nor_duplicates_payments(
    harness, stripe, tmp_path
):
    for index in range(5):
        await harness.post_webhooks(
            *(await create_stripe_payment(harness, stripe, 200, customer_id=f"c{index}"))[2]
        )
    async with open_connection(harness) as conn:
        await conn.execute("BEGIN; LOCK notices IN SHARE MODE")
        with CliProcess(harness, tmp_path, "worker", "--queues", "webhooks") as worker:
            await wait_for_blocked_query(harness)
            worker.kill()
    assert await harness.get_balances() == {}

    async with run_worker(harness.services, ["webhooks"]):
        assert await wait_until(harness.get_balances) == PAID_ORDER_BALANCES


async def test_job_runs_after_its_redis_notification_is_lost(harness, stripe, servers):
    await harness.post_webhooks((await create_stripe_payment(harness, stripe))[2][0])
    with redis.Redis.from_url(servers.redis_url) as client:
        await wait_until(lambda: asyncio.to_thread(client.exists, "ledgerhook:webhooks"))
        client.flushall()
    async with run_worker(harness.services, ["webhooks"]):
        assert await wait_until(harness.get_balances, timeout_seconds=10) == PAID_ORDER_BALANCES


async def test_payments_settle_while_redis_is_down(harness, stripe, tmp_path):
    unreachable_redis_settings = {"redis_url": SecretStr(f"unix://{tmp_path}/none")}
    async with (
        open_harness(
            harness.services.settings.model_copy(update=unreachable_redis_settings)
        ) as disconnected_harness,
        run_worker(disconnected_harness.services, ["webhooks"]),
    ):
        await disconnected_harness.post_webhooks(
            *(await create_stripe_payment(disconnected_harness, stripe))[2]
        )
        assert await wait_until(harness.get_balances) == PAID_ORDER_BALANCES


async def test_concurrent_migration_runs_apply_each_migration_once(databases):
    _, settings = await databases.create_database()
    with pytest.raises(SetupError, match="run `ledgerhook migrate`"):
        async with open_checked_services(settings):
            pass
    async with (
        open_services(settings) as first_services,
        open_services(settings) as second_services,
    ):
        applied_migrations = await asyncio.gather(
            apply_migrations(first_services.db), apply_migrations(second_services.db)
        )
    assert sorted(applied_migrations) == [[], list(MIGRATIONS)]


async def test_startup_rejects_mode_mismatch_and_unknown_encryption_key(harness, stripe):
    for overrides, expected_message in [
        ({"mode": "live"}, "this is a test database"),
        ({"encryption_keys": SecretStr("A" * 43 + "=")}, "APP_DATA_ENCRYPTION_KEY"),
    ]:
        with pytest.raises(SetupError, match=expected_message):
            async with open_checked_services(
                harness.services.settings.model_copy(update=overrides)
            ):
                pass


@pytest.fixture
def environment(monkeypatch, tmp_path):
    monkeypatch.setenv("DATABASE_URL", f"postgresql://ann:hunter2@/ledgerhook?host={tmp_path}")
    monkeypatch.setenv("REDIS_URL", f"unix://{tmp_path}/none")
    monkeypatch.setenv("APP_DATA_ENCRYPTION_KEY", ENCRYPTION_KEY)
    return monkeypatch


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("DATABASE_URL", ""),
        ("DATABASE_URL", "mysql://ann:hunter2@/ledgerhook"),
        ("REDIS_URL", "hunter2"),
        ("APP_DATA_ENCRYPTION_KEY", ""),
        ("APP_DATA_ENCRYPTION_KEY", f"{ENCRYPTION_KEY},hunter2"),
        ("LEDGERHOOK_MODE", "staging"),
        ("LEDGERHOOK_DATABASE_CONNECTIONS", "many"),
    ],
)
def test_invalid_setting_error_includes_name_but_not_value(environment, name, value):
    environment.setenv(name, value)
    with pytest.raises(SetupError, match=f"^{name}[^\n]+$") as error:
        read_settings()
    assert "hunter2" not in str(error.value)


def test_startup_failure_prints_one_line(environment):
    result = subprocess.run([*CLI_COMMAND, "serve"], env=os.environ, capture_output=True, text=True)
    (line,) = result.stderr.splitlines()
    assert (result.returncode, result.stdout) == (1, "")
    assert line.startswith("ledgerhook: cannot reach PostgreSQL") and "hunter2" not in line
