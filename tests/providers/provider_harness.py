"""A provider configured in an `AppHarness`, with the helpers that all provider tests share."""

import asyncio
import json
import uuid
from copy import replace
from datetime import timedelta

from ledgerhook.processor.infrastructure.queues.attempts import LOCK_CONFLICT_DELAY_SECONDS
from tests.fakes.adyen import FakeAdyen
from tests.fakes.cryptopay import FakeCryptoPay
from tests.fakes.standard import FakeStandard
from tests.fakes.stripe import FakeStripe
from tests.fakes.tbank import FakeTBank
from tests.fakes.telegram_stars import FakeTelegramStars
from tests.fakes.yookassa import FakeYooKassa

FAKE_PROVIDERS = {
    fake.provider_type: fake
    for fake in (
        FakeAdyen,
        FakeCryptoPay,
        FakeStandard,
        FakeStripe,
        FakeTBank,
        FakeTelegramStars,
        FakeYooKassa,
    )
}


def modify_delivery(delivery, modify_document):
    document = json.loads(delivery.body)
    modify_document(document)
    return replace(delivery, body=json.dumps(document).encode())


class ProviderHarness:
    """`name` is also the customer id, which isolates instances that share an `AppHarness`."""

    def __init__(self, harness, fake):
        self.app, self.fake = harness, fake
        self.name = f"{fake.provider_type}-{uuid.uuid4().hex[:6]}"

    async def configure_provider(self, **settings):
        config = self.fake.config | {"settings": settings}
        self.capabilities = (await self.app.put(f"/providers/{self.name}", config))["capabilities"]
        return self

    async def create_order(self, amount_minor=1000, **extra_fields):
        extra_fields = {"currency": self.fake.currency} | extra_fields
        return await self.app.create_order(amount_minor, customer_id=self.name, **extra_fields)

    async def create_checkout(self, amount_minor=1000, currency=None, **extra_fields):
        order = await self.create_order(amount_minor, currency=currency or self.fake.currency)
        return await self.app.create_checkout(order, self.name, **extra_fields)

    async def create_paid_payment(self, amount_minor=1000, **extra_fields):
        payment = await self.create_checkout(amount_minor, **extra_fields)
        self.fake.pay_checkout(payment["checkout_url"])
        await self.deliver_new_webhooks()
        return await self.app.reload_resource(payment)

    async def create_refund(self, payment, amount_minor=None, **options):
        body = {"reason": "returned", "amount_minor": amount_minor}
        return await self.app.post(f"/payments/{payment['id']}/refunds", body, **options)

    async def post_webhooks(self, *deliveries, expected_status=200):
        await self.app.post_webhooks(
            *deliveries, provider=self.name, expected_status=expected_status
        )

    async def get_webhook_response(self, delivery):
        url = f"{self.app.url}/v1/webhooks/{self.name}"
        async with self.app.http.post(
            url, data=delivery.body, headers=delivery.headers
        ) as response:
            assert response.status == 200
            return await response.read()

    async def deliver_webhooks(self, *deliveries):
        for delivery in deliveries:
            await self.post_webhooks(delivery)
            await self.drain_queues()

    async def deliver_new_webhooks(self):
        await self.deliver_webhooks(*self.fake.take_deliveries())

    async def drain_queues(self, **clock_advance):
        """Drain the queues, including jobs that were deferred by a lock conflict."""
        self.app.advance_clock(**clock_advance)
        conflict_delay = timedelta(seconds=LOCK_CONFLICT_DELAY_SECONDS)
        due_jobs_sql = "SELECT FROM jobs WHERE lane = $1 AND due_at <= $2"
        async with asyncio.timeout(30):
            await self.app.drain_queues()
            while await self.app.execute_sql(
                due_jobs_sql, self.name, self.app.db.clock() + conflict_delay
            ):
                await self.app.drain_queues()

    async def run_polls(self, **clock_advance):
        self.app.advance_clock(**clock_advance)
        await self.app.run_maintenance_tasks("start_polls", "follow_provider_lists")
        await self.drain_queues()

    async def get_clearing_minor(self, currency=None):
        [[total_minor]] = await self.app.execute_sql(
            "SELECT coalesce(sum(amount_minor), 0) FROM ledger_entries"
            " WHERE account_type = 'provider_clearing' AND account_name = $1 AND currency = $2",
            self.name,
            currency or self.fake.currency,
        )
        return int(total_minor)

    async def list_webhooks(self):
        return await self.app.list_resources(f"/webhooks?provider={self.name}")

    async def list_payment_event_types(self, payment):
        return [event["type"] for event in (await self.app.reload_resource(payment))["events"]]
