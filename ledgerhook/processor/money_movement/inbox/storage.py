"""Deduplicated storage of provider events, whether received by webhook or fetched."""

import asyncio
import hashlib
from collections.abc import Mapping, Sequence
from datetime import timedelta
from functools import partial
from typing import NamedTuple

from ledgerhook.processor.base.encryption import Cipher
from ledgerhook.processor.base.ids import generate_id
from ledgerhook.processor.infrastructure.services import Services
from ledgerhook.processor.money_movement.inbox.rows import QUEUE
from ledgerhook.processor.money_movement.inbox.webhook_queue import process_webhook_inline
from ledgerhook.processor.providers.adapter import IncomingEvent
from ledgerhook.processor.providers.updates import is_identifier
from ledgerhook.sql import load_queries

RETENTION = timedelta(days=30)


class WebhookRecord(NamedTuple):
    """Sorts by the unique key: overlapping batches deadlock unless they insert in one order."""

    event_id: str
    provider: str
    id: str
    type: str
    content_type: str | None
    user_agent: str | None
    body: bytes


def build_webhook_record(
    cipher: Cipher, provider: str, event: IncomingEvent, headers: Mapping[str, str]
) -> WebhookRecord:
    event_id = event.event_id
    if event_id is None or not is_identifier(event_id):
        event_id = "sha256:" + hashlib.sha256(event.body).hexdigest()
    webhook_id = generate_id("whk")
    return WebhookRecord(
        event_id,
        provider,
        webhook_id,
        _sanitize_identifier(event.type) or "unreadable",
        _sanitize_identifier(headers.get("Content-Type")),
        _sanitize_identifier(headers.get("User-Agent")),
        cipher.encrypt_value(event.body, webhook_id),
    )


async def insert_webhooks(services: Services, records: list[WebhookRecord]) -> Sequence[bool]:
    """Store and enqueue `records`, and return for each whether it was new."""
    db = services.db
    now, columns = db.clock(), list(zip(*sorted(records), strict=True))
    inserted_rows = await db.execute_autocommit(
        load_queries("inbox")["insert_webhooks"], *columns, now, now + RETENTION
    )
    for provider in {partition for _, partition in inserted_rows}:
        services.notifier.notify_partition(QUEUE, provider)
    new_ids = {webhook_id for webhook_id, _ in inserted_rows}
    return [record.id in new_ids for record in records]


async def ingest_fetched_events(
    services: Services, provider: str, events: Sequence[IncomingEvent]
) -> int:
    """Store and apply `events` from the provider's API, and return the number of new ones."""
    if not events:
        return 0
    records = [build_webhook_record(services.db.cipher, provider, event, {}) for event in events]
    is_new_flags = await insert_webhooks(services, records)
    new_ids = [record.id for record, is_new in zip(records, is_new_flags, strict=True) if is_new]
    # An event that fails here keeps its job, and a worker retries it.
    coroutines = (
        services.db.commit_command(partial(process_webhook_inline, webhook_id))
        for webhook_id in new_ids
    )
    await asyncio.gather(*coroutines, return_exceptions=True)
    return len(new_ids)


def _sanitize_identifier(text: str | None) -> str | None:
    return text if is_identifier(text) else None
