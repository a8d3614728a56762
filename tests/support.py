"""Shared helpers for tests of the payment flow."""

import json
import os
import sys
import time
from contextlib import asynccontextmanager

import asyncpg

from ledgerhook.local.child_processes import ChildProcess
from tests.fakes.records import Delivery
from tests.harness import build_environment, wait_until

CLI_COMMAND = (sys.executable, "-m", "ledgerhook")
BLOCKED_QUERIES_SQL = (
    "pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'"
)
PAID_ORDER_BALANCES = {"provider_clearing": 1000, "platform_clearing": 1000}


async def create_stripe_payment(
    harness, stripe, amount_minor=1000, operation="goods", customer_id="ann"
):
    """Create and pay an order. Return it, its payment and the unsent webhook deliveries."""
    order = await harness.create_order(amount_minor, operation, customer_id)
    payment = await harness.create_checkout(order)
    return order, payment, stripe.pay_checkout(payment["checkout_url"])


def modify_stripe_delivery(delivery, event=None, **fields):
    """Return `delivery` re-signed, with `event` merged into its root, `fields` into its object."""
    document = json.loads(delivery.body) | (event or {})
    document["data"]["object"] |= fields
    return Delivery(delivery.type, json.dumps(document).encode(), delivery.signer)


def build_signed_delivery(fake, body):
    return Delivery("", body, fake.sign_body)


async def list_webhook_statuses(harness):
    """Return the status and reason of each stored webhook, oldest first."""
    webhooks = reversed(await harness.list_resources("/webhooks?limit=500"))
    return [(webhook["status"], webhook["reason"]) for webhook in webhooks]


def get_payment_event_types(payment):
    return [event["type"] for event in payment["events"] if event["type"] != "created"]


@asynccontextmanager
async def open_connection(harness):
    """Yield a database connection outside the pool of `harness`."""
    conn = await asyncpg.connect(harness.services.settings.database_url.get_secret_value())
    try:
        yield conn
    finally:
        conn.terminate()


async def wait_for_blocked_query(harness):
    await wait_until(lambda: harness.count_rows(BLOCKED_QUERIES_SQL))


class CliProcess(ChildProcess):
    """A `ledgerhook` subprocess that uses the installation of `harness`."""

    def __init__(self, harness, log_directory, *arguments, command=CLI_COMMAND):
        self._log_path = log_directory / f"{arguments[0]}-{time.monotonic_ns()}.log"
        environment = os.environ | build_environment(harness.services.settings)
        with self._log_path.open("wb") as log:
            super().__init__([*command, *arguments], env=environment, stdout=log, stderr=log)

    def read_log(self):
        return [json.loads(line) for line in self._log_path.read_text().split("\n")[:-1]]

    async def wait_for_log_event(self, event):
        async def find_log_line():
            assert self.is_running, self._log_path.read_text()
            return next((line for line in self.read_log() if line["event"] == event), None)

        return await wait_until(find_log_line, timeout_seconds=60)
