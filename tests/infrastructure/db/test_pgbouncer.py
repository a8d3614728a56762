"""The main flow, with every connection made through PgBouncer in transaction mode."""

import asyncio
import os
import signal
from urllib.parse import parse_qsl, urlsplit

import pytest

from ledgerhook.local.child_processes import ChildProcess
from ledgerhook.processor.infrastructure.db.migrations import apply_migrations
from ledgerhook.processor.startup import open_services
from ledgerhook.workers.worker import run_worker
from tests.fakes.stripe import FakeStripe
from tests.harness import open_harness, wait_until
from tests.money_movement.support import create_refund
from tests.operations.support import copy_settings, find_free_port, wait_for_port
from tests.programs import find_program_or_skip
from tests.support import create_stripe_payment

CONFIG_TEMPLATE = """
[databases]
ledgerhook = host={host} port={port} dbname={name} user={user} password='{password}'
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {listen_port}
unix_socket_dir =
auth_type = any
pool_mode = transaction
default_pool_size = 8
server_round_robin = 1
"""


@pytest.fixture
async def pooled_settings(databases, tmp_path):
    pgbouncer, listen_port = find_program_or_skip("pgbouncer"), find_free_port()
    name, settings = await databases.create_database()
    url = urlsplit(settings.database_url.get_secret_value())
    server = {"host": url.hostname, "port": url.port} | dict(parse_qsl(url.query))
    user_options, inherited_fds = {}, []
    if os.geteuid() == 0:  # PgBouncer rejects root; other users cannot traverse the socket path
        user_options = {"user": 65534}
        if not url.hostname:
            inherited_fds = [os.open(server["host"], os.O_RDONLY)]
            user_options = {"user": os.fstat(inherited_fds[0]).st_uid}
            server["host"] = f"/proc/self/fd/{inherited_fds[0]}"
    login_options = {"name": name, "user": url.username, "password": url.password or "none"}
    config_path = tmp_path / "pgbouncer.ini"
    config_path.write_text(
        CONFIG_TEMPLATE.format(**server, **login_options, listen_port=listen_port)
    )
    tmp_path.chmod(0o755)
    command = [pgbouncer, "--quiet", config_path.name]
    with ChildProcess(
        command, cwd=tmp_path, pass_fds=inherited_fds, stop_signal=signal.SIGKILL, **user_options
    ) as child:
        for descriptor in inherited_fds:
            os.close(descriptor)
        await wait_for_port(child, listen_port)
        yield copy_settings(
            settings, database_url=f"postgresql://any@127.0.0.1:{listen_port}/ledgerhook"
        )
    await databases.execute_sql(f"DROP DATABASE {name} (FORCE)")


async def test_migrations_payments_refunds_and_maintenance_work_through_pgbouncer(pooled_settings):
    async with open_services(pooled_settings) as services:
        await apply_migrations(services.db)
    async with (
        FakeStripe() as stripe,
        open_harness(pooled_settings) as harness,
        open_services(pooled_settings) as worker,
        run_worker(worker),
    ):
        await harness.put("/providers/stripe", stripe.config)

        async def pay_and_refund_order(customer_id):
            order, payment, deliveries = await create_stripe_payment(
                harness, stripe, 1000, "goods", customer_id
            )
            await asyncio.gather(
                *(harness.post_webhooks(delivery) for delivery in [*deliveries, *deliveries])
            )

            async def has_order_state(state):
                return (await harness.reload_resource(order))["state"] == state

            await wait_until(lambda: has_order_state("paid"))
            await create_refund(harness, payment, 300)
            await wait_until(lambda: has_order_state("partially_refunded"))

        await asyncio.gather(*(pay_and_refund_order(f"c{index}") for index in range(20)))
        await harness.run_maintenance_tasks()

        assert await harness.get_balances() == {
            "provider_clearing": 14_000,
            "platform_clearing": 14_000,
        }
        assert stripe.get_balance_minor() == 14_000
        assert len(await harness.list_resources("/events?type=order.paid&wait_seconds=5")) == 20
        assert not any(run["error"] for run in (await harness.get("/status"))["upkeep"].values())
        assert await harness.verify_ledger() == []


async def test_read_only_server_connections_of_pgbouncer_are_replaced(databases, pooled_settings):
    async with open_services(pooled_settings) as services:
        db = services.db
        await apply_migrations(db)
        ((name,),) = await db.fetch_rows("SELECT current_database()")
        await databases.execute_sql(f"ALTER DATABASE {name} SET default_transaction_read_only = on")
        await databases.execute_sql(
            f"SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE datname = '{name}'"
        )
        assert not await db.is_writable()
        await asyncio.gather(*(db.fetch_rows("SELECT pg_sleep(0.05)") for _ in range(5)))
        await databases.execute_sql(f"ALTER DATABASE {name} RESET default_transaction_read_only")

        await wait_until(db.is_writable, timeout_seconds=10)
