"""Routes for outstanding deliveries and for the log of delivery attempts."""

from datetime import datetime
from typing import Annotated, Literal, Self

from pydantic import Field

from ledgerhook.processor.infrastructure.api.fields import (
    CaseInsensitive,
    Name,
    Page,
    Reference,
    View,
)
from ledgerhook.processor.infrastructure.api.pagination import DatedQuery, PageQuery, list_page
from ledgerhook.processor.infrastructure.api.request import Request
from ledgerhook.processor.infrastructure.api.routing import route
from ledgerhook.processor.infrastructure.db.unit_of_work import UnitOfWork
from ledgerhook.processor.infrastructure.outbox import deliveries
from ledgerhook.processor.infrastructure.outbox.endpoints import Endpoint
from ledgerhook.processor.infrastructure.outbox.webhook_sender import DeliveryAttempt
from ledgerhook.processor.infrastructure.queues.jobs import Job
from ledgerhook.sql import load_queries

DeliveryStatus = Literal["pending", "failed"]


class DeliveryView(View):
    endpoint: str
    event_id: str
    status: DeliveryStatus
    attempts: int
    reason: str | None = Field(description="Why the last attempt failed.")
    due_at: datetime | None

    @classmethod
    def build_view(cls, uow: UnitOfWork, row: Job) -> Self:
        status = "pending" if row.due_at else "failed"
        event_id = row.subject_id.partition("/")[2]
        return cls.from_row(row, endpoint=row.lane, event_id=event_id, status=status)


class DeliveryQuery(PageQuery):
    endpoint: Name | None = None
    event_id: Reference | None = None
    status: Annotated[DeliveryStatus, CaseInsensitive] | None = None


class RestartedView(View):
    restarted: int


class AttemptView(View):
    id: str
    endpoint: str
    message_id: str = Field(description="The id of the event or the fulfillment.")
    type: str
    number: int
    http_status: int | None
    error: str | None = Field(description="Null if the endpoint accepted the message.")
    duration_ms: int
    created_at: datetime


class AttemptQuery(DatedQuery):
    endpoint: Name | None = None
    message_id: Reference | None = None
    failed: bool | None = None


@route("GET", "/deliveries", "read", name="list_deliveries")
async def list_deliveries(request: Request, query: DeliveryQuery) -> Page[DeliveryView]:
    """List the deliveries of events that no endpoint has accepted yet."""
    conditions = {
        "queue": "t.id > {} || ':' AND t.id < {} || ';'",
        "endpoint": "t.lane = {}",
        "event_id": "t.id = ANY(ARRAY(SELECT 'deliveries:' || name || '/' || {} FROM endpoints))",
        "status": "(t.due_at IS NULL) = ({} = 'failed')",
    }
    return await list_page(
        request.db,
        Job,
        query,
        DeliveryView.build_view,
        conditions=conditions,
        queue=deliveries.QUEUE,
    )


@route("POST", "/endpoints/{name}/redeliver", "operator", name="redeliver_to_endpoint", status=202)
async def redeliver_to_endpoint(request: Request, name: Name) -> RestartedView:
    """Restart every delivery to an endpoint that has failed or is backing off."""
    if stored_response := await request.get_stored_response():
        return RestartedView.model_validate(stored_response)
    db = request.db
    ((restarted_count,),) = await db.execute_bulk_write(
        load_queries("outbox")["restart_deliveries"], name, db.clock()
    )
    if restarted_count:
        request.services.notifier.notify_partition(deliveries.QUEUE, name)

    def execute_command(uow: UnitOfWork) -> RestartedView:
        uow.require_row(Endpoint, name)
        return RestartedView(restarted=restarted_count)

    return await request.commit_command(execute_command)


@route("GET", "/delivery-attempts", "read", name="list_delivery_attempts")
async def list_delivery_attempts(request: Request, query: AttemptQuery) -> Page[AttemptView]:
    """List the attempts to deliver events and fulfillments."""
    conditions = {"failed": "(t.error IS NOT NULL) = {}"}
    return await list_page(
        request.db,
        DeliveryAttempt,
        query,
        AttemptView.build_view,
        id_prefix="att",
        conditions=conditions,
    )
