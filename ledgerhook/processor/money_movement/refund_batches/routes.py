"""Routes for refund batches."""

import hashlib
from datetime import timedelta
from functools import partial
from operator import attrgetter
from typing import Annotated, Literal

import asyncpg
import msgspec
from pydantic import Field

from ledgerhook.processor.base.errors import ConflictError
from ledgerhook.processor.base.ids import derive_id
from ledgerhook.processor.infrastructure.access.audit import record_audit
from ledgerhook.processor.infrastructure.api.download import Download
from ledgerhook.processor.infrastructure.api.fields import Body, CaseInsensitive, Reference, Text
from ledgerhook.processor.infrastructure.api.pagination import Limit
from ledgerhook.processor.infrastructure.api.request import Request, build_key_reuse_error
from ledgerhook.processor.infrastructure.api.routing import route
from ledgerhook.processor.infrastructure.db.database import Database
from ledgerhook.processor.infrastructure.db.unit_of_work import UnitOfWork
from ledgerhook.processor.infrastructure.queues.jobs import Job, build_job_id
from ledgerhook.processor.money_movement.refund_batches import results
from ledgerhook.processor.money_movement.refund_batches.models import (
    MAX_ITEM_COUNT,
    TARGET_FIELDS,
    ItemStatus,
    RefundBatchItemPage,
    RefundBatchRequest,
    RefundBatchView,
)
from ledgerhook.processor.money_movement.refund_batches.rows import (
    QUEUE,
    RefundBatch,
    build_item_id,
    build_item_range,
)
from ledgerhook.processor.money_movement.refund_batches.submission import (
    enqueue_batch_job,
    preview_batch,
    store_batch,
)
from ledgerhook.sql import load_queries

_CANCELLATION_POSTPONEMENT = timedelta(hours=1)
"""How long an unsent refund of a cancelled batch waits for a worker to cancel it."""


class RefundBatchCancellation(Body):
    reason: Text


class RefundBatchItemQuery(Body):
    limit: Limit = 50
    cursor: int = Field(0, ge=0, le=MAX_ITEM_COUNT)
    status: Annotated[ItemStatus, CaseInsensitive] | None = None
    format: Annotated[Literal["json", "csv"], CaseInsensitive] = Field(
        "json", description="`csv` returns every page in one file."
    )


def _hash_request(body: RefundBatchRequest) -> bytes:
    """Return a hash without `dry_run` and each `currency`, which is only a check of the item."""
    body_hash = hashlib.sha256(msgspec.json.encode(body.reason))
    for item_values in map(attrgetter(*TARGET_FIELDS, "amount_minor"), body.items):
        body_hash.update(msgspec.json.encode(item_values))
    return body_hash.digest()


async def _read_batch(db: Database, batch_id: str) -> RefundBatch:
    return await db.read_snapshot(lambda uow: uow.require_row(RefundBatch, batch_id))


async def _build_batch_view(db: Database, batch: RefundBatch) -> RefundBatchView:
    return RefundBatchView.from_row(batch, items=[], **await results.fetch_progress(db, batch.id))


def _record_batch_audit(request: Request, batch_id: str, reason: str, uow: UnitOfWork) -> None:
    record_audit(uow, request.caller, request.route.name, request.target, batch_id, reason)


@route(
    "POST",
    "/refund-batches",
    "refunds",
    name="create_refund_batch",
    status=202,
    requires_idempotency_key=True,
    max_body_bytes=16 * 2**20,
)
async def create_refund_batch(request: Request, body: RefundBatchRequest) -> RefundBatchView:
    """Refund up to 100,000 payments or orders. A repeated key returns its batch as it is now."""
    db = request.db
    batch_id = derive_id("rfb", db.settings.mode, request.caller_key)
    body_hash = _hash_request(body)
    batch = await db.read_snapshot(lambda uow: uow.get(RefundBatch, batch_id))
    if batch is None:
        batch = RefundBatch(batch_id, body_hash, body.reason, "running", db.clock())
        if body.dry_run:
            async with db.open_transaction("begin_lookup") as conn:
                fields = await results.summarize_preview(preview_batch(db, conn, batch, body.items))
            return RefundBatchView.from_row(batch, status="dry_run", **fields)
        audit_command = partial(_record_batch_audit, request, batch_id, body.reason)
        try:
            await store_batch(db, batch, body.items, audit_command)
        except asyncpg.UniqueViolationError:  # a concurrent request with this key stored it
            batch = await _read_batch(db, batch_id)
    if batch.body_hash != body_hash:
        raise build_key_reuse_error()
    await db.wait_for_replication()
    return await _build_batch_view(db, batch)


@route("GET", "/refund-batches/{batch_id}", "read", name="get_refund_batch")
async def get_refund_batch(request: Request, batch_id: Reference) -> RefundBatchView:
    """Show a refund batch and its progress."""
    return await _build_batch_view(request.db, await _read_batch(request.db, batch_id))


@route("GET", "/refund-batches/{batch_id}/items", "read", name="list_refund_batch_items")
async def list_refund_batch_items(
    request: Request, batch_id: Reference, query: RefundBatchItemQuery
) -> RefundBatchItemPage | Download:
    """List the result of each item, in the order of the request."""
    batch = await _read_batch(request.db, batch_id)
    if query.format == "csv":
        return Download(
            f"{batch.id}.csv", results.export_results(request.db, batch.id, query.status)
        )
    lower_id, upper_id = build_item_range(batch.id, query.cursor)
    if not query.status:  # the query's cost grows with the range, whatever the limit
        upper_id = build_item_id(batch.id, query.cursor + query.limit + 2)
    arguments = (lower_id, upper_id, query.status, query.limit + 1)
    records = await results.fetch_result_rows(request.db, "list_results", *arguments)
    data = [results.build_stored_result(record) for record in records[: query.limit]]
    next_cursor = str(data[-1].number) if len(records) > len(data) else None
    return RefundBatchItemPage(data=data, next_cursor=next_cursor)


@route("POST", "/refund-batches/{batch_id}/cancel", "refunds", name="cancel_refund_batch")
async def cancel_refund_batch(
    request: Request, batch_id: Reference, body: RefundBatchCancellation
) -> RefundBatchView:
    """Cancel the items that are not sent yet. The batch ends when the sent ones have an outcome."""

    def start_cancellation(uow: UnitOfWork) -> RefundBatch:
        uow.get(Job, build_job_id(QUEUE, batch_id))  # the worker also locks the job first
        batch = uow.require_row(RefundBatch, batch_id)
        if batch.status == "completed":
            raise ConflictError("refund_batch_completed", "The batch has already completed.")
        if batch.status != "running":
            return batch
        _record_batch_audit(request, batch.id, body.reason, uow)
        enqueue_batch_job(uow, batch)
        return uow.update(batch, status="cancelling", cancel_reason=body.reason)

    db = request.db
    batch = await db.commit_command(start_cancellation, separate_batch=True)
    if batch.status == "cancelling":
        # Cancelling each refund takes a worker many seconds, in which others would be sent.
        await db.execute_bulk_write(
            load_queries("refund_batches")["postpone_unsent_refunds"],
            *build_item_range(batch.id),
            db.clock() + _CANCELLATION_POSTPONEMENT,
        )
    return await _build_batch_view(db, batch)
