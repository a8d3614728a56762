"""Submission of a batch: preview its items without locks, and store them in one transaction."""

from collections.abc import AsyncIterator
from functools import partial
from itertools import batched
from typing import Any

from ledgerhook.processor.infrastructure.db.batch_writer import write_rows
from ledgerhook.processor.infrastructure.db.database import Database
from ledgerhook.processor.infrastructure.db.pool import Connection
from ledgerhook.processor.infrastructure.db.unit_of_work import Command, UnitOfWork
from ledgerhook.processor.infrastructure.queues.jobs import enqueue_job
from ledgerhook.processor.money_movement.records.orders import ORDER_BY_REFERENCE, Order
from ledgerhook.processor.money_movement.records.payments import Payment
from ledgerhook.processor.money_movement.refund_batches.items import (
    OPEN_DISPUTES,
    preview_item,
    skip_item,
)
from ledgerhook.processor.money_movement.refund_batches.models import (
    TARGET_FIELDS,
    RefundBatchItemRequest,
)
from ledgerhook.processor.money_movement.refund_batches.rows import (
    QUEUE,
    BatchItem,
    RefundBatch,
    build_item_id,
)
from ledgerhook.processor.providers.registry import Provider

_ITEMS_PER_CHUNK = 1000

type NumberedRequests = tuple[tuple[int, RefundBatchItemRequest], ...]


async def preview_batch(
    db: Database, conn: Connection, batch: RefundBatch, requests: list[RefundBatchItemRequest]
) -> AsyncIterator[list[BatchItem]]:
    """Yield the previewed items in chunks, so that they are never all in memory."""
    first_numbers: dict[str | None, int] = {}
    for chunk in batched(enumerate(requests, 1), _ITEMS_PER_CHUNK, strict=False):
        command = partial(_preview_chunk, batch, chunk, first_numbers)
        yield (await db.read_in_transaction(conn, db.create_read_only_uow(), [command]))[0]


async def store_batch(
    db: Database,
    batch: RefundBatch,
    requests: list[RefundBatchItemRequest],
    audit_command: Command[object],
) -> None:
    """Commit `batch` with all its items, or raise `UniqueViolationError` if it exists."""

    def enqueue_batch(uow: UnitOfWork) -> None:
        audit_command(uow)
        enqueue_batch_job(uow, batch)

    async def insert_rows(conn: Connection, _uow: UnitOfWork) -> list[Command[Any]]:
        await write_rows(conn, {("insert", RefundBatch): [batch]})
        async for items in preview_batch(db, conn, batch, requests):
            await write_rows(conn, {("insert", BatchItem): list(items)})
        return [db.tracer.trace_command(enqueue_batch) if db.tracer else enqueue_batch]

    await db.commit_collected_batch(insert_rows)


def enqueue_batch_job(uow: UnitOfWork, batch: RefundBatch) -> None:
    enqueue_job(uow, QUEUE, batch.id, QUEUE)


def _preview_chunk(
    batch: RefundBatch,
    chunk: NumberedRequests,
    first_numbers: dict[str | None, int],
    uow: UnitOfWork,
) -> list[BatchItem]:
    _load_targets(uow, [request for _, request in chunk])
    items = [_resolve_item(uow, batch, *numbered, first_numbers) for numbered in chunk]
    return uow.map_items(
        lambda item: item if item.state == "skipped" else preview_item(uow, batch, item), items
    )


def _load_targets(uow: UnitOfWork, requests: list[RefundBatchItemRequest]) -> None:
    """Load the rows of all `requests` first, so that the work for each item runs only once."""
    references = [request.order_reference for request in requests if request.order_reference]
    for reference in references:
        uow.prefetch_key(ORDER_BY_REFERENCE, reference)
    uow.prefetch_keys(Order, (request.order_id for request in requests if request.order_id))
    uow.prefetch_keys(Payment, (request.payment_id for request in requests if request.payment_id))
    for request in requests:
        _find_target(uow, request)
    payments, orders = uow.get_cached_rows(Payment), uow.get_cached_rows(Order)
    uow.prefetch_keys(Order, (payment.order_id for payment in payments))
    uow.get_rows(Payment, (order.payment_id for order in orders if order.payment_id))
    for payment in payments:
        uow.prefetch_key(OPEN_DISPUTES, payment.id)
    uow.get_rows(Provider, {payment.provider for payment in payments})


def _find_target(uow: UnitOfWork, request: RefundBatchItemRequest) -> Payment | Order | None:
    if request.payment_id:
        return uow.get(Payment, request.payment_id)
    if request.order_id:
        return uow.get(Order, request.order_id)
    return uow.find_row(ORDER_BY_REFERENCE, request.order_reference)


def _resolve_item(
    uow: UnitOfWork,
    batch: RefundBatch,
    number: int,
    request: RefundBatchItemRequest,
    first_numbers: dict[str | None, int],
) -> BatchItem:
    target_field = next(name for name in TARGET_FIELDS if getattr(request, name))
    build_item = partial(
        BatchItem,
        build_item_id(batch.id, number),
        number,
        target_field,
        getattr(request, target_field),
        request.amount_minor,
    )
    match _find_target(uow, request):
        case Payment() as row:
            item = build_item(order_id=row.order_id, payment_id=row.id, currency=row.currency)
        case Order() as order:
            item = build_item(
                order_id=order.id, payment_id=order.payment_id, currency=order.currency
            )
        case None:
            return skip_item(build_item(), "not_found")
    if first_numbers.setdefault(item.payment_id or item.order_id, number) != number:
        return skip_item(item, "duplicate")
    if request.currency not in (None, item.currency):
        return skip_item(item, "currency_mismatch")
    return item
