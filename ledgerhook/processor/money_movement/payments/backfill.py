"""Backfill of missed webhooks from a provider's event list."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from functools import partial
from typing import NamedTuple

from ledgerhook.processor.infrastructure.db.database import Database
from ledgerhook.processor.infrastructure.db.rows import Row
from ledgerhook.processor.infrastructure.db.unit_of_work import UnitOfWork
from ledgerhook.processor.infrastructure.maintenance_tasks import define_maintenance_task
from ledgerhook.processor.infrastructure.services import Services
from ledgerhook.processor.money_movement.inbox.storage import ingest_fetched_events
from ledgerhook.processor.money_movement.payments.fees import version_fetched_event
from ledgerhook.processor.money_movement.records.payments import PAYMENT_BY_REFERENCE
from ledgerhook.processor.providers.adapter import Adapter, IncomingEvent, SupportsListing
from ledgerhook.processor.providers.registry import Provider, get_adapter
from ledgerhook.processor.providers.updates import (
    IgnoredEventError,
    InvalidPayloadError,
    PaymentReceived,
)
from ledgerhook.sql import load_queries

CLOCK_SKEW_MARGIN = timedelta(minutes=5)
"""Allows for a provider whose clock is behind ours, or whose event list lags."""


class BackfillCounts(NamedTuple):
    listed_count: int
    new_count: int


class PollCursor(Row, frozen=True, gc=False):
    table = "poll_cursors"
    key = "name"
    updatable_columns = frozenset({"position"})

    name: str
    position: str


async def backfill_events(
    services: Services, adapter: SupportsListing, since: datetime
) -> BackfillCounts:
    listed_count = new_count = 0
    async for events in adapter.list_events(services.http, since):
        listed_count += len(events)
        versioned_events = await services.db.read_snapshot(
            partial(_version_fee_events, adapter.name, events)
        )
        new_count += await ingest_fetched_events(services, adapter.name, versioned_events)
    return BackfillCounts(listed_count, new_count)


def _version_fee_events(
    provider: str, events: Sequence[IncomingEvent], uow: UnitOfWork
) -> list[IncomingEvent]:
    adapter = get_adapter(uow, provider)

    def version_event(event: IncomingEvent) -> IncomingEvent:
        with suppress(IgnoredEventError, InvalidPayloadError):
            for update in adapter.parse_event(event.body):
                if isinstance(update, PaymentReceived) and update.fee_minor is not None:
                    payment = uow.find_row(PAYMENT_BY_REFERENCE, (update.reference, provider))
                    return version_fetched_event(event, payment) if payment else event
        return event

    return uow.map_items(version_event, events)


async def list_adapters(db: Database) -> list[Adapter]:
    names = [
        name for name, _ in await db.fetch_rows(load_queries("installation")["list_providers"])
    ]
    return await db.read_snapshot(
        lambda uow: [get_adapter(uow, provider.name) for provider in uow.get_rows(Provider, names)]
    )


@define_maintenance_task(name="follow_provider_lists", interval_seconds=120)
async def poll_provider_event_lists(services: Services) -> int:
    """Poll the event list of each provider that cannot be polled for a single payment."""
    coroutines = [
        _poll_event_list(services, adapter)
        for adapter in await list_adapters(services.db)
        if isinstance(adapter, SupportsListing) and not adapter.capabilities.polling
    ]
    new_count = 0
    for result in await asyncio.gather(*coroutines, return_exceptions=True):
        if isinstance(result, BaseException):
            raise result
        new_count += result
    return new_count


async def _poll_event_list(services: Services, adapter: SupportsListing) -> int:
    cursor_name, started_at = f"list:{adapter.name}", services.db.clock()

    def read_cursor_timestamp(uow: UnitOfWork) -> datetime:
        if cursor := uow.get(PollCursor, cursor_name):
            return datetime.fromisoformat(cursor.position)
        return uow.require_row(Provider, adapter.name).updated_at

    counts = await backfill_events(
        services,
        adapter,
        await services.db.read_snapshot(read_cursor_timestamp) - CLOCK_SKEW_MARGIN,
    )
    await services.db.commit_command(
        lambda uow: uow.upsert_row(PollCursor(cursor_name, started_at.isoformat()))
    )
    return counts.new_count
