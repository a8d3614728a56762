"""Recording the outcome that a service reports for a fulfillment."""

from ledgerhook.processor.base.errors import ConflictError, RequestError
from ledgerhook.processor.infrastructure.db.unit_of_work import UnitOfWork
from ledgerhook.processor.infrastructure.event_ids import derive_event_ids
from ledgerhook.processor.infrastructure.outbox.events import EventCursor
from ledgerhook.processor.infrastructure.queues.jobs import Job, build_job_id, enqueue_job
from ledgerhook.processor.money_movement.cases.lifecycle import open_case, resolve_case_if_open
from ledgerhook.processor.money_movement.cases.rows import CASE_BY_SUBJECT, Case
from ledgerhook.processor.money_movement.fulfillment.status import (
    FAILED_CASE,
    NOT_REFUNDED_CASE,
    FulfillmentOutcome,
    ReportedOutcome,
    get_fulfillment_status,
)
from ledgerhook.processor.money_movement.orders.lifecycle import emit_order_event, transition_order
from ledgerhook.processor.money_movement.records.orders import (
    FULFILLMENTS_BY_ORDER,
    Fulfillment,
    Order,
)
from ledgerhook.processor.money_movement.refunds.order_refunds import refund_order
from ledgerhook.processor.money_movement.refunds.rows import Refund

QUEUE, PARTITION = "fulfillment", "all"


def record_acknowledgement(uow: UnitOfWork, fulfillment: Fulfillment, reported_by: str) -> None:
    status = get_fulfillment_status(uow, fulfillment)
    if status == "undeliverable":
        detail = "The fulfillment was reported undeliverable, and its order is being refunded."
        raise ConflictError("fulfillment_undeliverable", detail)
    if status == "acknowledged":
        return
    _record_outcome(uow, fulfillment, "acknowledged", reported_by, None)
    order = uow.require_row(Order, fulfillment.order_id)
    state = "fulfilled" if order.state == "paid" else order.state
    with derive_event_ids(uow, fulfillment.id, "acknowledged"):
        emit_order_event(
            uow, "order.fulfilled", transition_order(uow, order, state, fulfilled_at=uow.now)
        )


def record_undeliverable_outcome(
    uow: UnitOfWork, fulfillment: Fulfillment, reported_by: str, reason: str
) -> None:
    """Record that `fulfillment` is undeliverable, and refund its order.

    This is allowed after an acknowledgement, for a service that accepts work and fails later.
    """
    if get_fulfillment_status(uow, fulfillment) == "undeliverable":
        return
    _record_outcome(uow, fulfillment, "undeliverable", reported_by, reason)
    order = uow.require_row(Order, fulfillment.order_id)
    try:
        with uow.open_savepoint():
            refund_order(
                uow,
                order,
                None,
                f"undeliverable: {reason}",
                fulfillment.id,
                purpose="undeliverable",
            )
    except RequestError as error:
        if error.code != "nothing_to_refund" and not order.is_reversed:
            summary = f"The order cannot be delivered, and was not refunded: {error.detail}"
            open_case(uow, NOT_REFUNDED_CASE, fulfillment.id, summary, order=order)


def _record_outcome(
    uow: UnitOfWork,
    fulfillment: Fulfillment,
    outcome: ReportedOutcome,
    reported_by: str,
    reason: str | None,
) -> None:
    outcome_id = uow.generate_id("out")
    uow.add(FulfillmentOutcome(outcome_id, fulfillment.id, outcome, reported_by, reason, uow.now))
    _stop_delivery(uow, fulfillment, outcome)


def _stop_delivery(uow: UnitOfWork, fulfillment: Fulfillment, resolution: str) -> None:
    resolve_case_if_open(uow, FAILED_CASE, fulfillment.id, resolution)
    job = uow.get(Job, build_job_id(QUEUE, fulfillment.order_id))
    if job and job.lease is None:  # a leased job is kept so that its attempt is recorded
        uow.delete(job)


def prefetch_cancellation_inputs(uow: UnitOfWork, fulfillments: list[Fulfillment]) -> None:
    """Prefetch for `cancel_reversed_fulfillment`, if a sent refund would reverse the order."""
    sent_amounts = {
        refund.order_id: refund.amount_minor
        for refund in uow.get_cached_rows(Refund)
        if refund.is_open and refund.first_sent_at
    }
    for fulfillment in fulfillments:
        if sent_minor := sent_amounts.get(fulfillment.order_id):
            order = uow.require_row(Order, fulfillment.order_id)
            if order.refunded_minor + sent_minor >= order.paid_minor:
                uow.prefetch_key(CASE_BY_SUBJECT, (fulfillment.id, NOT_REFUNDED_CASE))
                uow.prefetch_key(CASE_BY_SUBJECT, (fulfillment.id, FAILED_CASE))
                uow.prefetch_key(Job, build_job_id(QUEUE, order.id))


def cancel_reversed_fulfillment(uow: UnitOfWork, old_order: Order, new_order: Order) -> None:
    if new_order.is_reversed and not old_order.is_reversed:
        for fulfillment in uow.find_rows(FULFILLMENTS_BY_ORDER, new_order.id):
            resolve_case_if_open(uow, NOT_REFUNDED_CASE, fulfillment.id, "order_returned")
            _stop_delivery(uow, fulfillment, "order_returned")


def resume_cancelled_fulfillment(uow: UnitOfWork, old_order: Order, new_order: Order) -> None:
    if old_order.is_reversed and not new_order.is_reversed and uow.get(EventCursor, "fulfillment"):
        for fulfillment in uow.find_rows(FULFILLMENTS_BY_ORDER, new_order.id):
            if get_fulfillment_status(uow, fulfillment) == "pending":
                enqueue_job(uow, QUEUE, new_order.id, PARTITION)


def dismiss_failed_fulfillment(uow: UnitOfWork, case: Case, _note: str) -> None:
    _stop_delivery(uow, uow.require_row(Fulfillment, case.subject_id), "dismiss")
