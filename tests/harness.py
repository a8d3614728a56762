"""An in-process installation: a real HTTP server, and workers that run on demand."""

import asyncio
import base64
import uuid
from contextlib import asynccontextmanager
from datetime import UTC, datetime, timedelta
from urllib.parse import urlsplit

import aiohttp

from ledgerhook.processor.base.settings import Settings
from ledgerhook.processor.infrastructure.access.keys import create_key
from ledgerhook.processor.infrastructure.maintenance_tasks import (
    MAINTENANCE_QUEUE,
    MAINTENANCE_TASKS,
)
from ledgerhook.processor.infrastructure.queues.queue import QUEUES
from ledgerhook.processor.infrastructure.restores import detect_restore
from ledgerhook.processor.operations.maintenance.verify import run_checks
from ledgerhook.processor.startup import open_services
from ledgerhook.web.server import get_socket_url, open_listening_socket, serve_http
from tests.inline_runner import InlineRunner

ENCRYPTION_KEY = base64.b64encode(bytes(range(32))).decode()


def replace_database_name(url, name):
    return urlsplit(url)._replace(path=f"/{name}").geturl()


def build_settings(database_url, redis_url, mode="test"):
    return Settings(
        DATABASE_URL=database_url,
        REDIS_URL=redis_url,
        APP_DATA_ENCRYPTION_KEY=ENCRYPTION_KEY,
        mode=mode,
    )


def build_environment(settings):
    """Return the environment variables that give a `python -m ledgerhook` process `settings`."""
    return {
        "DATABASE_URL": settings.database_url.get_secret_value(),
        "REDIS_URL": settings.redis_url.get_secret_value(),
        "APP_DATA_ENCRYPTION_KEY": settings.encryption_keys.get_secret_value(),
        "LEDGERHOOK_MODE": settings.mode,
    }


@asynccontextmanager
async def run_server(services):
    with open_listening_socket("127.0.0.1", 0) as listener:
        async with serve_http(services, listener):
            yield get_socket_url(listener)


@asynccontextmanager
async def open_harness(settings):
    async with (
        open_services(settings) as services,
        run_server(services) as url,
        aiohttp.ClientSession() as http,
    ):
        harness = AppHarness(services, url, http)
        await detect_restore(services.db)  # as the first heartbeat of a worker does
        harness.api_key = await harness.create_api_key("admin")
        yield harness


async def wait_until(predicate, timeout_seconds=30):
    """Poll the async `predicate` and return its first truthy result."""
    async with asyncio.timeout(timeout_seconds):
        while not (result := await predicate()):
            await asyncio.sleep(0.05)
    return result


class AppHarness:
    def __init__(self, services, url, http):
        self.services, self.db, self.url, self.http = services, services.db, url, http
        self.verify_on_teardown = True
        self.clock_offset = timedelta()
        self.db.clock = lambda: datetime.now(UTC) + self.clock_offset

    # Admin API. A call asserts `expected_status`, or a successful status if that is `None`.

    async def call_api(
        self, method, path, body=None, *, expected_status=None, key=None, idempotency_key=None
    ):
        headers = {
            "Authorization": f"Bearer {key or self.api_key}",
            "Idempotency-Key": idempotency_key or uuid.uuid4().hex,
        }
        url = f"{self.url}/v1/admin{path}"
        async with self.http.request(method, url, json=body, headers=headers) as response:
            response_body = await response.json(content_type=None)
        assert response.status == expected_status if expected_status else response.ok, (
            response.status,
            response_body,
        )
        return response_body

    async def get(self, path, **options):
        return await self.call_api("GET", path, **options)

    async def post(self, path, body=None, **options):
        return await self.call_api("POST", path, body, **options)

    async def put(self, path, body, **options):
        return await self.call_api("PUT", path, body, **options)

    async def list_resources(self, path):
        return (await self.get(path))["data"]

    async def create_api_key(self, scope):
        name = f"{scope}-{uuid.uuid4().hex[:6]}"
        return (await self.db.commit_command(lambda uow: create_key(uow, name, [scope])))[1]

    # Providers and workers

    async def post_webhooks(self, *deliveries, provider="stripe", expected_status=200):
        """Post `deliveries` with `clock_offset` reset, because signatures carry the real time."""
        saved_offset, self.clock_offset = self.clock_offset, timedelta()
        try:
            for delivery in deliveries:
                url = f"{self.url}/v1/webhooks/{provider}"
                async with self.http.post(
                    url, data=delivery.body, headers=delivery.headers
                ) as response:
                    assert response.status == expected_status, await response.text()
        finally:
            self.clock_offset = saved_offset

    async def deliver_webhooks(self, *deliveries, provider="stripe"):
        """Post `deliveries` sequentially, draining the queues after each."""
        for delivery in deliveries:
            await self.post_webhooks(delivery, provider=provider)
            await self.drain_queues()

    async def drain_queues(self, *queues):
        """Run all due jobs on `queues`; by default, on every queue except `MAINTENANCE_QUEUE`."""
        runner = InlineRunner(self.services, queues or QUEUES.keys() - {MAINTENANCE_QUEUE.name})
        async with asyncio.timeout(60):
            while await runner.poll_due_jobs():
                await runner.wait_until_idle()

    async def run_maintenance_tasks(self, *task_names):
        """Run `task_names` (by default all tasks) and return the item count of each."""
        return {
            name: await MAINTENANCE_TASKS[name].function(self.services)
            for name in task_names or MAINTENANCE_TASKS
        }

    def advance_clock(self, **duration):
        """Advance the installation's clock by `duration`, given as `timedelta` arguments."""
        self.clock_offset += timedelta(**duration)

    # Shortcuts

    async def create_order(
        self, amount_minor=1000, operation="goods", customer_id="ann", **extra_fields
    ):
        body = {"customer_id": customer_id, "operation": operation, "currency": "EUR"}
        return await self.post("/orders", body | {"subtotal_minor": amount_minor} | extra_fields)

    async def create_checkout(self, order, provider="stripe", **extra_fields):
        return await self.post(
            f"/orders/{order['id']}/payments", {"provider": provider} | extra_fields
        )

    async def pay_order(self, fake, order, amount_minor=None, provider="stripe"):
        """Pay `order` at the provider `fake`, settle it, and return the payment."""
        payment = await self.create_checkout(order, provider)
        await self.deliver_webhooks(
            fake.pay_checkout(payment["checkout_url"], amount_minor)[0], provider=provider
        )
        return await self.get(f"/payments/{payment['id']}")

    async def credit_wallet(self, amount_minor, customer_id="ann", **extra_fields):
        body = {"currency": "EUR", "amount_minor": amount_minor, "reason": "a test"}
        return await self.post(f"/customers/{customer_id}/wallet-adjustments", body | extra_fields)

    async def reload_resource(self, resource):
        """Fetch the current state of `resource`: an order, payment, refund or case."""
        collections_by_prefix = {
            "ord": "orders",
            "pay": "payments",
            "ref": "refunds",
            "case": "cases",
        }
        return await self.get(
            f"/{collections_by_prefix[resource['id'].partition('_')[0]]}/{resource['id']}"
        )

    async def get_wallet(self, customer_id="ann", currency="EUR"):
        return await self.get(f"/customers/{customer_id}/wallets/{currency}")

    async def get_balances(self, currency="EUR"):
        """Return the nonzero balances in `currency`, by account type."""
        totals = {}
        for row in await self.list_resources(f"/ledger/balances?currency={currency}"):
            totals[row["account_type"]] = totals.get(row["account_type"], 0) + row["balance_minor"]
        return {account: total for account, total in totals.items() if total}

    async def execute_sql(self, statement, *arguments):
        async with self.db.pool.acquire() as conn:
            return await conn.fetch(statement, *arguments)

    async def count_rows(self, table_and_condition):
        return (await self.execute_sql(f"SELECT count(*) FROM {table_and_condition}"))[0][0]

    async def verify_ledger(self):
        return await run_checks(self.db)
