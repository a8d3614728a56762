"""The event feed, for services that poll."""

from datetime import datetime
from typing import Annotated, Any, Self

import msgspec
from pydantic import Field

from ledgerhook.processor.base.errors import ConflictError, NotFoundError
from ledgerhook.processor.infrastructure.api.fields import Body, Name, Reference, Timestamp, View
from ledgerhook.processor.infrastructure.api.long_poll import WaitSeconds, poll_until_timeout
from ledgerhook.processor.infrastructure.api.pagination import Limit
from ledgerhook.processor.infrastructure.api.request import Request
from ledgerhook.processor.infrastructure.api.routing import route
from ledgerhook.processor.infrastructure.db.database import Database
from ledgerhook.processor.infrastructure.db.unit_of_work import UnitOfWork
from ledgerhook.processor.infrastructure.db.watermark import get_commit_watermark
from ledgerhook.processor.infrastructure.outbox.deliveries import enqueue_redelivery
from ledgerhook.processor.infrastructure.outbox.endpoints import Endpoint
from ledgerhook.processor.infrastructure.outbox.events import (
    EVENT_BY_ID,
    EventPattern,
    StoredEvent,
    match_event_types,
)
from ledgerhook.sql import load_queries


class EventView(View):
    id: str = Field(description="The same in the feed and in every delivery.")
    type: str
    timestamp: datetime
    subject_id: str
    data: dict[str, Any] = Field(description="The subject as it was just after the change.")

    @classmethod
    def build_view(cls, uow: UnitOfWork, row: StoredEvent) -> Self:
        data = msgspec.json.decode(row.data)
        return cls.from_row(row, id=row.event_id, timestamp=row.created_at, data=data)


class FeedQuery(Body):
    cursor: Annotated[str, Field(pattern=r"^[0-9]{1,18}(-[0-9a-f]{1,16})?$")] | None = Field(
        None,
        description="The previous response's `next_cursor`. Without one, from the oldest event.",
    )
    limit: Limit = 100
    wait_seconds: WaitSeconds = 0
    type: EventPattern | None = None
    subject_id: Reference | None = None
    created_from: Timestamp | None = None
    created_before: Timestamp | None = None


class Feed(View):
    data: list[EventView]
    next_cursor: str = Field(description="Never null: store it once `data` is handled.")
    has_more: bool = Field(description="False if the reader has caught up.")


class RedeliveryRequest(Body):
    endpoint: Name


@route("GET", "/events", "read", name="list_events")
async def list_events(request: Request, query: FeedQuery) -> Feed:
    """Read events, oldest first. A reader that follows `next_cursor` misses none."""
    db, cursor = request.db, query.cursor
    async for _ in poll_until_timeout(query.wait_seconds):
        cursor, position, newest_position = await _resolve_cursor(db, cursor)
        feed = Feed(data=[], next_cursor=cursor, has_more=newest_position > position)
        if feed.has_more and (watermark := await get_commit_watermark(db, "events")):
            feed = await _read_feed_page(db, query, position, watermark)
            await db.wait_for_replication()
        if feed.data:
            break
        cursor = feed.next_cursor
    return feed


async def _resolve_cursor(db: Database, cursor: str | None) -> tuple[str, int, int]:
    """Return `cursor` or its default, its position, and the position of the newest event.

    A cursor is a position and the time of the event there, because a restored database gives the
    position to another event. One that 0.1.0 issued has only the position.
    """
    position_text, separator, _ = (cursor or "0").partition("-")
    position = int(position_text)
    ((newest_position, purged_position, stored_cursor),) = await db.execute_autocommit(
        load_queries("outbox")["get_feed_bounds"], position
    )
    if cursor is None:
        return str(purged_position), purged_position, newest_position
    if position < purged_position:
        detail = "Events after this cursor were deleted after 30 days. Read again without a cursor."
        raise ConflictError("cursor_expired", detail)
    if position > newest_position or (separator and cursor != stored_cursor):
        detail = "This cursor's event is unknown, as after a restore. Read again without a cursor."
        raise ConflictError("cursor_ahead", detail)
    return cursor, position, newest_position


async def _read_feed_page(db: Database, query: FeedQuery, position: int, watermark: int) -> Feed:
    types = match_event_types(query.type) if query.type else None
    filters = (types, query.subject_id, query.created_from, query.created_before)
    records = await db.fetch_rows(
        load_queries("outbox")["list_feed_events"], position, watermark, *filters, query.limit + 1
    )
    events, uow = (
        [StoredEvent(*record) for record in records[: query.limit]],
        db.create_read_only_uow(),
    )
    has_more = len(records) > len(events)
    ((_, _, next_cursor),) = await db.execute_autocommit(
        load_queries("outbox")["get_feed_bounds"], events[-1].id if has_more else watermark
    )
    return Feed(
        data=[EventView.build_view(uow, event) for event in events],
        next_cursor=next_cursor,
        has_more=has_more,
    )


def _require_event(uow: UnitOfWork, event_id: str) -> StoredEvent:
    if event := uow.find_row(EVENT_BY_ID, event_id):
        return event
    raise NotFoundError("event", event_id)


@route("GET", "/events/{event_id}", "read", name="get_event")
async def get_event(request: Request, event_id: Reference) -> EventView:
    """Show an event."""
    return await request.db.read_snapshot(
        lambda uow: EventView.build_view(uow, _require_event(uow, event_id))
    )


@route("POST", "/events/{event_id}/redeliver", "operator", name="redeliver_event", status=202)
async def redeliver_event(
    request: Request, event_id: Reference, body: RedeliveryRequest
) -> EventView:
    """Send an event to an endpoint again, under the same id."""

    def execute_command(uow: UnitOfWork) -> EventView:
        event = _require_event(uow, event_id)
        enqueue_redelivery(uow, uow.require_row(Endpoint, body.endpoint), event)
        return EventView.build_view(uow, event)

    return await request.commit_command(execute_command)
