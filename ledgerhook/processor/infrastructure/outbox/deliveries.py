"""The `deliveries` queue: one job per event and endpoint, partitioned by endpoint."""

import msgspec

from ledgerhook.processor.infrastructure.db.unit_of_work import UnitOfWork
from ledgerhook.processor.infrastructure.outbox.endpoints import Endpoint
from ledgerhook.processor.infrastructure.outbox.events import EVENT_BY_ID, StoredEvent
from ledgerhook.processor.infrastructure.outbox.webhook_sender import (
    BACKOFF_SECONDS,
    Message,
    build_delivery_call,
    suspend_job,
)
from ledgerhook.processor.infrastructure.queues.jobs import Job, enqueue_job
from ledgerhook.processor.infrastructure.queues.queue import ExternalCall, Queue

QUEUE = "deliveries"


def enqueue_redelivery(uow: UnitOfWork, endpoint: Endpoint, event: StoredEvent) -> None:
    enqueue_job(uow, QUEUE, f"{endpoint.name}/{event.event_id}", endpoint.name)


def _handle_delivery_job(uow: UnitOfWork, job: Job) -> ExternalCall | None:
    name, _, event_id = job.subject_id.partition("/")
    uow.prefetch_key(EVENT_BY_ID, event_id)
    endpoint, event = uow.get(Endpoint, name), uow.find_row(EVENT_BY_ID, event_id)
    if endpoint is None or event is None:
        return None
    if not endpoint.enabled:
        suspend_job(uow, job, event.created_at)
        return None
    data = msgspec.Raw(event.data)
    message = Message(event_id, event.type, event.created_at, event.subject_id, data)
    return build_delivery_call(uow, job, endpoint, message)


DELIVERY_QUEUE = Queue(
    QUEUE,
    _handle_delivery_job,
    BACKOFF_SECONDS,
    calls_per_partition=128,
    dependency_type="endpoint",
)
