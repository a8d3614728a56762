"""The `refund_batches` queue. A batch's one job creates or cancels its refunds, then ends it.

The job polls for the end, so a refund's outcome writes no row of its batch.
"""

from functools import partial
from itertools import starmap
from typing import Any

from ledgerhook.processor.base.errors import ConflictError
from ledgerhook.processor.infrastructure.db.database import Database, LockConflictError
from ledgerhook.processor.infrastructure.db.unit_of_work import Command, UnitOfWork
from ledgerhook.processor.infrastructure.event_ids import derive_event_ids
from ledgerhook.processor.infrastructure.outbox.events import emit_event
from ledgerhook.processor.infrastructure.queues.jobs import Job
from ledgerhook.processor.infrastructure.queues.queue import (
    Defer,
    ExternalCall,
    Outcome,
    Queue,
    make_noop_command,
)
from ledgerhook.processor.infrastructure.services import Services
from ledgerhook.processor.money_movement.records.orders import Order
from ledgerhook.processor.money_movement.records.payments import Payment
from ledgerhook.processor.money_movement.refund_batches.items import OPEN_DISPUTES, execute_item
from ledgerhook.processor.money_movement.refund_batches.results import (
    fetch_progress,
    fetch_result_rows,
)
from ledgerhook.processor.money_movement.refund_batches.rows import (
    QUEUE,
    BatchItem,
    RefundBatch,
    build_item_range,
)
from ledgerhook.processor.money_movement.refunds.cancellation import cancel_refund
from ledgerhook.processor.money_movement.refunds.rows import (
    REFUNDS_BY_ORDER,
    REFUNDS_BY_PAYMENT,
    Refund,
)
from ledgerhook.processor.providers.registry import Provider
from ledgerhook.sql import load_queries

_ITEMS_PER_STEP = 2000
_MIN_POLL_SECONDS, _MAX_POLL_SECONDS = 0.25, 30
_POLL_FRACTION_OF_AGE = 0.03


def handle_batch_job(uow: UnitOfWork, job: Job) -> ExternalCall:
    return ExternalCall(partial(_advance_batch, uow.require_row(RefundBatch, job.subject_id)))


async def _advance_batch(batch: RefundBatch, services: Services) -> Command[Outcome]:
    db = services.db
    if batch.status == "cancelling":
        await _cancel_unsent_refunds(db, batch)
    elif await _execute_queued_items(db, batch):
        return make_noop_command(Defer(0))
    return partial(_finish_batch_if_done, batch.id, await fetch_progress(db, batch.id))


async def _commit_commands(db: Database, commands: list[Command[None]]) -> int:
    """Commit `commands`, and return how many did. The others run again in a later step.

    An unexpected error is raised only once nothing else commits, so that it delays no other item.
    """
    errors = [error for error in await db.commit_commands(commands) if error]
    committed_count = len(commands) - len(errors)
    for error in errors:
        if not (committed_count or isinstance(error, LockConflictError | ConflictError)):
            raise error
    return committed_count


async def _execute_queued_items(db: Database, batch: RefundBatch) -> int:
    sql = load_queries("refund_batches")["list_queued_items"]
    items = starmap(
        BatchItem, await db.fetch_rows(sql, *build_item_range(batch.id), _ITEMS_PER_STEP)
    )
    return await _commit_commands(
        db, [partial(_execute_if_queued, batch.id, item) for item in items]
    )


def _execute_if_queued(batch_id: str, listed_item: BatchItem, uow: UnitOfWork) -> None:
    batch = uow.require_row(RefundBatch, batch_id)
    uow.prefetch_key(Order, listed_item.order_id)
    uow.prefetch_key(REFUNDS_BY_ORDER, listed_item.order_id)
    if listed_item.payment_id:
        for loader in (Payment, REFUNDS_BY_PAYMENT, OPEN_DISPUTES):
            uow.prefetch_key(loader, listed_item.payment_id)
    item = uow.require_row(BatchItem, listed_item.id)  # read after the batch's row is locked
    if batch.status == "running" and item.state == "queued":
        if item.payment_id:  # a missing row costs less here than in the middle of the creation
            uow.get(Provider, uow.require_row(Payment, item.payment_id).provider)
        result = execute_item(uow, batch, item)
        uow.update(item, **{name: getattr(result, name) for name in item.updatable_columns})


async def _cancel_unsent_refunds(db: Database, batch: RefundBatch) -> None:
    def cancel_by_id(refund_id: str, uow: UnitOfWork) -> None:
        cancel_refund(uow, uow.require_row(Refund, refund_id), batch.cancel_reason or batch.reason)

    item_range = build_item_range(batch.id)
    await db.execute_bulk_write(load_queries("refund_batches")["cancel_queued_items"], *item_range)
    rows = await fetch_result_rows(db, "list_unsent_refunds", *item_range)
    await _commit_commands(db, [partial(cancel_by_id, refund_id) for (refund_id,) in rows])


def _finish_batch_if_done(batch_id: str, progress: dict[str, Any], uow: UnitOfWork) -> Outcome:
    batch = uow.require_row(RefundBatch, batch_id)
    if progress["item_counts"]["pending"] or progress["item_counts"]["unknown"]:
        delay_seconds = (uow.now - batch.created_at).total_seconds() * _POLL_FRACTION_OF_AGE
        return Defer(min(_MAX_POLL_SECONDS, max(_MIN_POLL_SECONDS, delay_seconds)))
    # The job is deleted in this commit, and only under its lease, so this happens once.
    status = "cancelled" if batch.status == "cancelling" else "completed"
    batch = uow.update(batch, status=status, finished_at=uow.now)
    with derive_event_ids(uow, batch.id, status):
        emit_event(uow, "refund_batch.finished", batch.id, batch, **progress)
    return None


REFUND_BATCH_QUEUE = Queue(QUEUE, handle_batch_job, [1, 5, 15, *[60] * 60], calls_per_partition=4)
