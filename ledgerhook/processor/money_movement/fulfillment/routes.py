"""Routes for fulfillments."""

from functools import partial
from typing import Annotated

from pydantic import Field

from ledgerhook.processor.base.errors import ConflictError, NotFoundError
from ledgerhook.processor.infrastructure.api.fields import (
    Body,
    CaseInsensitive,
    CustomerId,
    Page,
    Reference,
    Text,
    View,
)
from ledgerhook.processor.infrastructure.api.long_poll import WaitSeconds, poll_until_timeout
from ledgerhook.processor.infrastructure.api.pagination import DatedQuery, list_page
from ledgerhook.processor.infrastructure.api.request import Request
from ledgerhook.processor.infrastructure.api.routing import route
from ledgerhook.processor.infrastructure.db.unit_of_work import UnitOfWork
from ledgerhook.processor.infrastructure.installation import Installation, get_installation
from ledgerhook.processor.infrastructure.outbox.endpoints import FULFILLMENT_ENDPOINT
from ledgerhook.processor.infrastructure.outbox.events import EventCursor
from ledgerhook.processor.infrastructure.outbox.fan_out import (
    add_fulfillment_consumer,
    run_fan_out,
    schedule_consumer_fan_out,
)
from ledgerhook.processor.infrastructure.queues.jobs import Job
from ledgerhook.processor.money_movement.fulfillment import outcomes
from ledgerhook.processor.money_movement.fulfillment.dispatch import (
    lease_fulfillment,
    prefetch_fulfillments,
    requeue_fulfillment,
)
from ledgerhook.processor.money_movement.fulfillment.status import (
    FAILED_CASE,
    STATUS_SQL,
    FulfillmentStatus,
    FulfillmentView,
)
from ledgerhook.processor.money_movement.records.orders import FULFILLMENTS_BY_ORDER, Fulfillment
from ledgerhook.sql import load_queries

_MAX_CLAIM_ATTEMPTS = 20
FulfillmentId = Annotated[Reference, Field(description="The fulfillment's id, or its order's.")]

# `STATUS_SQL` is evaluated per row, so these conditions first narrow the candidate rows.
_STATUS_PREFILTERS: dict[FulfillmentStatus | None, str] = {
    "pending": "NOT EXISTS (SELECT FROM fulfillment_outcomes WHERE fulfillment_id = t.id)",
    "acknowledged": "t.id IN (SELECT fulfillment_id FROM fulfillment_outcomes)",
    "failed": f"t.id IN (SELECT subject_id FROM cases WHERE type = '{FAILED_CASE}')",
    "undeliverable": (
        "t.id IN (SELECT fulfillment_id FROM fulfillment_outcomes WHERE outcome = 'undeliverable')"
    ),
    "cancelled": (
        "t.order_id IN (SELECT id FROM orders WHERE state = 'refunded'"
        " UNION SELECT order_id FROM disputes)"
    ),
}


class FulfillmentQuery(DatedQuery):
    customer_id: CustomerId | None = None
    order_id: Reference | None = None
    status: Annotated[FulfillmentStatus, CaseInsensitive] | None = None


class ClaimRequest(Body):
    limit: Annotated[int, Field(strict=True, ge=1, le=100)] = 10
    lease_seconds: Annotated[int, Field(strict=True, ge=1, le=86400)] = Field(
        60, description="Unless acknowledged, each is offered again no sooner than this."
    )
    wait_seconds: WaitSeconds = 0


class UndeliverableRequest(Body):
    reason: Text


class Claimed(View):
    data: list[FulfillmentView]


def _require_fulfillment(uow: UnitOfWork, reference: str) -> Fulfillment:
    if reference.startswith("ord_"):
        if fulfillment := uow.find_row(FULFILLMENTS_BY_ORDER, reference):
            return fulfillment
        raise NotFoundError("fulfillment", reference)
    return uow.require_row(Fulfillment, reference)


@route("GET", "/fulfillments", "read", name="list_fulfillments")
async def list_fulfillments(request: Request, query: FulfillmentQuery) -> Page[FulfillmentView]:
    """List fulfillments. A service that delivers them claims them instead."""
    conditions = {
        "customer_id": "t.order_id = ANY(ARRAY(SELECT id FROM orders WHERE customer_id = {}))",
        "status": f"{_STATUS_PREFILTERS.get(query.status, 'true')} AND {STATUS_SQL} = {{}}",
    }
    return await list_page(
        request.db,
        Fulfillment,
        query,
        FulfillmentView.build_view,
        sort_by_created_at=True,
        conditions=conditions,
    )


@route("GET", "/fulfillments/{fulfillment_id}", "read", name="get_fulfillment")
async def get_fulfillment(request: Request, fulfillment_id: FulfillmentId) -> FulfillmentView:
    """Show a fulfillment with its order."""
    return await request.db.read_snapshot(
        lambda uow: FulfillmentView.build_view(uow, _require_fulfillment(uow, fulfillment_id))
    )


@route("POST", "/fulfillments/claim", "orders", name="claim_fulfillments")
async def claim_fulfillments(request: Request, body: ClaimRequest) -> Claimed:
    """Claim the oldest due fulfillments. Returns none in maintenance mode."""
    db = request.db
    if not await db.read_snapshot(_is_pull_enabled):
        await db.commit_command(_enable_pull_delivery)
        await run_fan_out(request.services)
    if stored_response := await request.get_stored_response():
        return Claimed.model_validate(stored_response)
    sql = load_queries("outbox")["list_claimable_fulfillments"]
    async for _ in poll_until_timeout(body.wait_seconds):
        # Another client can claim the same jobs first, and a job can already be finished.
        for _ in range(_MAX_CLAIM_ATTEMPTS):
            job_ids = [
                job_id for (job_id,) in await db.execute_autocommit(sql, db.clock(), body.limit)
            ]
            if not job_ids:
                break
            claim_command = partial(_claim_jobs, job_ids, body.lease_seconds)
            if (
                response := await request.commit_command(
                    claim_command, should_store=lambda result: bool(result.data)
                )
            ).data:
                return response
    return Claimed(data=[])


def _is_pull_enabled(uow: UnitOfWork) -> bool:
    uow.prefetch_key(EventCursor, "fulfillment")
    if endpoint := uow.find_row(FULFILLMENT_ENDPOINT, True):
        detail = f"Fulfillments are pushed to the endpoint {endpoint.name}, so none can be claimed."
        raise ConflictError("fulfillment_is_pushed", detail)
    return uow.get(EventCursor, "fulfillment") is not None


def _enable_pull_delivery(uow: UnitOfWork) -> None:
    add_fulfillment_consumer(uow)
    schedule_consumer_fan_out(uow)


def _claim_jobs(job_ids: list[str], lease_seconds: int, uow: UnitOfWork) -> Claimed:
    uow.prefetch_key(Installation, 1)
    jobs = uow.get_rows(Job, job_ids)
    if get_installation(uow).maintenance:
        return Claimed(data=[])
    prefetch_fulfillments(uow, jobs)
    fulfillments = uow.map_items(lambda job: lease_fulfillment(uow, job, lease_seconds), jobs)
    return Claimed(
        data=[
            FulfillmentView.build_view(uow, fulfillment)
            for fulfillment in fulfillments
            if fulfillment
        ]
    )


@route(
    "POST", "/fulfillments/{fulfillment_id}/acknowledge", "orders", name="acknowledge_fulfillment"
)
async def acknowledge_fulfillment(
    request: Request, fulfillment_id: FulfillmentId
) -> FulfillmentView:
    """Acknowledge that the order was delivered to the customer."""

    def execute_command(uow: UnitOfWork) -> FulfillmentView:
        fulfillment = _require_fulfillment(uow, fulfillment_id)
        outcomes.record_acknowledgement(uow, fulfillment, f"key {request.caller.name}")
        return FulfillmentView.build_view(uow, fulfillment)

    return await request.commit_command(execute_command)


@route(
    "POST",
    "/fulfillments/{fulfillment_id}/undeliverable",
    "refunds",
    name="report_undeliverable",
    status=202,
)
async def report_undeliverable(
    request: Request, fulfillment_id: FulfillmentId, body: UndeliverableRequest
) -> FulfillmentView:
    """Report a fulfillment as undeliverable. Each part of the order is refunded to its source."""

    def execute_command(uow: UnitOfWork) -> FulfillmentView:
        fulfillment = _require_fulfillment(uow, fulfillment_id)
        outcomes.record_undeliverable_outcome(
            uow, fulfillment, f"key {request.caller.name}", body.reason
        )
        return FulfillmentView.build_view(uow, fulfillment)

    return await request.commit_command(execute_command)


@route(
    "POST", "/fulfillments/{fulfillment_id}/retry", "operator", name="retry_fulfillment", status=202
)
async def retry_fulfillment(request: Request, fulfillment_id: FulfillmentId) -> FulfillmentView:
    """Requeue an unacknowledged fulfillment now, and reset its attempt count."""

    def execute_command(uow: UnitOfWork) -> FulfillmentView:
        fulfillment = _require_fulfillment(uow, fulfillment_id)
        requeue_fulfillment(uow, fulfillment)
        return FulfillmentView.build_view(uow, fulfillment)

    return await request.commit_command(execute_command)
