"""Sends the providers' webhooks with faults: delayed, reordered, duplicated or dropped."""

import asyncio
import heapq
import itertools
import time
from collections import Counter
from dataclasses import dataclass

from bench.harness.load import render_request
from proof.chaos.http_client import RETRY_TIMEOUT_SECONDS, CheckFailure, retry_until_timeout

SENDER_COUNT = 96
DUPLICATED, REORDERED, DROPPED = "webhook duplicated", "webhook reordered", "webhook dropped"


@dataclass(slots=True)
class PendingWebhook:
    provider: str
    delivery: object
    previous_webhook: PendingWebhook | None
    """The provider's previous event."""
    is_acknowledged: bool = False
    is_lost: bool = False
    """True if it was acknowledged between the backup and the restore."""
    request: bytes = b""


class WebhookSender:
    def __init__(self, http_client, providers, rng, mean_copy_count):
        self._http_client, self._providers, self._rng = http_client, providers, rng
        self._mean_copy_count = mean_copy_count
        self._scheduled_heap, self._sequence = [], itertools.count()
        self._due_queue = asyncio.PriorityQueue()
        self._dropped_ids = set()
        self._last_webhook_by_provider = {}
        self.webhooks = []
        self.scheduled_count = self.delivered_count = self.retry_count = 0
        self.fault_counts = Counter(dict.fromkeys((DUPLICATED, REORDERED, DROPPED), 0))

    @property
    def backlog_size(self):
        return self._due_queue.qsize()

    @property
    def is_idle(self):
        self._schedule_deliveries()
        return self.delivered_count == self.scheduled_count

    async def wait_until_idle(self):
        async for _ in retry_until_timeout("all webhooks to be delivered"):
            if self.is_idle:
                return

    def drop_deliveries(self, deliveries):
        """Never send `deliveries`. Call before the first `await` after they are created."""
        self._dropped_ids.update(id(delivery) for delivery in deliveries)
        self.fault_counts[DROPPED] += len(deliveries)

    async def send_webhooks(self):
        async with asyncio.TaskGroup() as group:
            for _ in range(SENDER_COUNT):
                group.create_task(self._send_due_webhooks())
            while True:
                self._schedule_deliveries()
                now = time.monotonic()
                while self._scheduled_heap and self._scheduled_heap[0][0] <= now:
                    self._due_queue.put_nowait(heapq.heappop(self._scheduled_heap)[1:])
                await asyncio.sleep(0.02)

    def _schedule_deliveries(self):
        rng, now = self._rng, time.monotonic()
        for name, fake in self._providers.items():
            for delivery in fake.take_deliveries():
                if id(delivery) in self._dropped_ids:
                    continue
                webhook = self._last_webhook_by_provider[name] = PendingWebhook(
                    name, delivery, self._last_webhook_by_provider.get(name)
                )
                self.webhooks.append(webhook)
                first_send_at = now + rng.choice((0, 0, 0.1, 1)) * rng.random()
                copy_count = rng.randint(1, 2 * self._mean_copy_count - 1)
                self.scheduled_count += copy_count
                for copy_index in range(copy_count):
                    # Some copies race with the first; others arrive long after settlement, with
                    # lower priority than new events.
                    delay_seconds = copy_index and rng.choice((0, 0.2, 2, 2, 2)) * rng.random()
                    entry = (
                        first_send_at + delay_seconds,
                        delay_seconds > 0,
                        next(self._sequence),
                        webhook,
                    )
                    heapq.heappush(self._scheduled_heap, entry)

    async def _send_due_webhooks(self):
        while True:
            *_, webhook = await self._due_queue.get()
            await self._deliver_webhook(webhook)
            self.delivered_count += 1
            if webhook.is_acknowledged:
                self.fault_counts[DUPLICATED] += 1
            elif webhook.previous_webhook and not webhook.previous_webhook.is_acknowledged:
                self.fault_counts[REORDERED] += 1
            webhook.is_acknowledged = True

    async def _deliver_webhook(self, webhook):
        """Retry until the response status is 200, as a provider does."""
        path, delivery = f"/v1/webhooks/{webhook.provider}", webhook.delivery
        deadline = time.monotonic() + RETRY_TIMEOUT_SECONDS
        while time.monotonic() < deadline:
            webhook.request = webhook.request or render_request(
                "POST", path, delivery.body, delivery.headers
            )
            status, body = await self._http_client.send_request(webhook.request)
            if status == 200:
                return
            if status not in (None, 429, 503):
                raise CheckFailure(f"{path} returned {status} for {delivery.type}: {body[:300]}")
            self.retry_count += 1
            webhook.request = b""  # sign again on retry, before the signature timestamp expires
            if status:
                await asyncio.sleep(0.2)
        raise CheckFailure(f"{path} accepted no webhook within {RETRY_TIMEOUT_SECONDS} s")
