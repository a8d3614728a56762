"""The stored parent spans of jobs and events, which carry a trace between processes."""

from datetime import datetime, timedelta

from ledgerhook.processor.infrastructure.db.rows import Row
from ledgerhook.processor.infrastructure.db.unit_of_work import UnitOfWork
from ledgerhook.processor.infrastructure.maintenance_tasks import (
    define_maintenance_task,
    purge_rows,
)
from ledgerhook.processor.infrastructure.outbox import deliveries
from ledgerhook.processor.infrastructure.outbox.events import EVENT_BY_ID, Event, StoredEvent
from ledgerhook.processor.infrastructure.queues.jobs import Job, build_job_id
from ledgerhook.processor.infrastructure.services import Services
from ledgerhook.processor.money_movement.fulfillment.outcomes import QUEUE as FULFILLMENT
from ledgerhook.sql import load_queries

_RETENTION = timedelta(days=4)
"""Longer than the back-off of a delivery."""


class TraceContext(Row, frozen=True, gc=False):
    table = "trace_contexts"
    on_conflict = (
        "(id) DO UPDATE SET headers = excluded.headers, retain_until = excluded.retain_until"
    )

    id: str
    """A job's id, or the result of `_build_event_key`."""
    headers: dict[str, str]
    """`traceparent` and, if there is one, `tracestate`."""
    retain_until: datetime


def _build_event_key(event: Event | StoredEvent) -> str:
    """An event's id is not known until its row is inserted."""
    return f"event:{event.type}:{event.subject_id}:{event.created_at.timestamp()}"


def list_context_ids(new_row: Row | None) -> list[str]:
    """Return the ids under which the jobs that result from `new_row` look for their parent."""
    match new_row:
        case Job():
            return [new_row.id]
        case Event(type="order.paid"):
            return [_build_event_key(new_row), build_job_id(FULFILLMENT, new_row.subject_id)]
        case Event():
            return [_build_event_key(new_row)]
    return []


def save_context(uow: UnitOfWork, context_id: str, headers: dict[str, str]) -> None:
    uow.add(TraceContext(context_id, headers, uow.now + _RETENTION))


def find_parent_headers(job: Job, uow: UnitOfWork) -> dict[str, str]:
    context_id = job.id
    if job.queue == deliveries.QUEUE and (
        event := uow.find_row(EVENT_BY_ID, job.subject_id.partition("/")[2])
    ):
        context_id = _build_event_key(event)
    context = uow.get(TraceContext, context_id)
    return context.headers if context else {}


@define_maintenance_task(name="purge_trace_contexts", interval_seconds=3600)
async def purge_trace_contexts(services: Services) -> int:
    return await purge_rows(services.db, load_queries("maintenance")["purge_trace_contexts"])
