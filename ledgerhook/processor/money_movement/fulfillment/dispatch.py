"""The `fulfillment` queue: each job is delivered, by push or by pull, until acknowledged."""

from datetime import timedelta
from functools import partial

import msgspec

from ledgerhook.processor.base.errors import ConflictError
from ledgerhook.processor.infrastructure.db.unit_of_work import UnitOfWork
from ledgerhook.processor.infrastructure.installation import Installation, get_installation
from ledgerhook.processor.infrastructure.outbox.endpoints import FULFILLMENT_ENDPOINT
from ledgerhook.processor.infrastructure.outbox.webhook_sender import (
    BACKOFF_SECONDS,
    Message,
    build_delivery_call,
    suspend_job,
)
from ledgerhook.processor.infrastructure.queues.jobs import Job, enqueue_job
from ledgerhook.processor.infrastructure.queues.queue import (
    DeadLetter,
    Defer,
    ExternalCall,
    Outcome,
    Queue,
    apply_outcome,
)
from ledgerhook.processor.money_movement.case_resolution.actions import DISMISS
from ledgerhook.processor.money_movement.cases.case_types import CaseAction, CaseType
from ledgerhook.processor.money_movement.cases.lifecycle import open_case, resolve_case_if_open
from ledgerhook.processor.money_movement.cases.rows import Case
from ledgerhook.processor.money_movement.fulfillment.outcomes import (
    PARTITION,
    QUEUE,
    dismiss_failed_fulfillment,
    record_acknowledgement,
)
from ledgerhook.processor.money_movement.fulfillment.status import (
    FAILED_CASE,
    NOT_REFUNDED_CASE,
    FulfillmentView,
    get_fulfillment_status,
    prefetch_fulfillment_status,
)
from ledgerhook.processor.money_movement.records.orders import (
    FULFILLMENTS_BY_ORDER,
    Fulfillment,
    Order,
)
from ledgerhook.processor.money_movement.records.payments import Payment

MESSAGE_TYPE = "fulfillment.requested"
_REFUND_DEFER_SECONDS = 30


def prefetch_fulfillments(uow: UnitOfWork, jobs: list[Job]) -> None:
    """Prefetch all rows that dispatching `jobs` reads, so that they load in two round trips."""
    for job in jobs:
        uow.prefetch_key(FULFILLMENTS_BY_ORDER, job.subject_id)
    for order in uow.get_rows(Order, [job.subject_id for job in jobs]):
        if order.payment_id:
            uow.prefetch_key(Payment, order.payment_id)
        for fulfillment in uow.find_rows(FULFILLMENTS_BY_ORDER, order.id):
            prefetch_fulfillment_status(uow, fulfillment)


def _get_deliverable_fulfillment(uow: UnitOfWork, job: Job) -> Fulfillment | Outcome:
    """Return the fulfillment if it can be delivered now, or else the `Outcome` of `job`."""
    order = uow.require_row(Order, job.subject_id)
    (fulfillment,) = uow.find_rows(FULFILLMENTS_BY_ORDER, order.id)
    if get_fulfillment_status(uow, fulfillment) not in ("pending", "failed"):
        return None
    if order.payment_id:
        payment = uow.require_row(Payment, order.payment_id)
        total_refund_minor = order.refunded_minor + payment.refunding_minor
        if payment.refunding_minor and total_refund_minor >= order.paid_minor:
            return Defer(_REFUND_DEFER_SECONDS)
    if job.attempts > len(BACKOFF_SECONDS):
        return DeadLetter("never acknowledged")
    return fulfillment


def _push_fulfillment(uow: UnitOfWork, job: Job) -> Outcome | ExternalCall:
    uow.prefetch_key(FULFILLMENT_ENDPOINT, True)
    uow.prefetch_key(Installation, 1)
    prefetch_fulfillments(uow, [job])
    fulfillment = _get_deliverable_fulfillment(uow, job)
    if not isinstance(fulfillment, Fulfillment):
        return fulfillment
    endpoint = uow.find_row(FULFILLMENT_ENDPOINT, True)
    if endpoint is None or not endpoint.enabled or get_installation(uow).maintenance:
        suspend_job(uow, job, fulfillment.created_at)
        return None
    payload = msgspec.Raw(FulfillmentView.build_view(uow, fulfillment).model_dump_json())
    message = Message(fulfillment.id, MESSAGE_TYPE, fulfillment.created_at, job.subject_id, payload)
    return build_delivery_call(
        uow, job, endpoint, message, partial(_acknowledge_push, fulfillment.id, endpoint.name)
    )


def _acknowledge_push(fulfillment_id: str, endpoint_name: str, uow: UnitOfWork) -> None:
    fulfillment = uow.require_row(Fulfillment, fulfillment_id)
    if get_fulfillment_status(uow, fulfillment) != "undeliverable":
        record_acknowledgement(uow, fulfillment, f"endpoint {endpoint_name}")


FULFILLMENT_QUEUE = Queue(
    QUEUE, _push_fulfillment, BACKOFF_SECONDS, calls_per_partition=64, dependency_type="endpoint"
)


def lease_fulfillment(uow: UnitOfWork, job: Job, lease_seconds: int) -> Fulfillment | None:
    """Lease the fulfillment of `job` to a pulling service, unless it is already leased."""
    if job.due_at is None or (job.waits_for is None and job.due_at > uow.now):
        return None
    fulfillment = _get_deliverable_fulfillment(uow, job)
    if not isinstance(fulfillment, Fulfillment):
        apply_outcome(uow, job, fulfillment, is_after_call=False)
        return None
    backoff_seconds = BACKOFF_SECONDS[job.attempts] if job.attempts < len(BACKOFF_SECONDS) else 0
    due_at = uow.now + timedelta(seconds=max(lease_seconds, backoff_seconds))
    uow.update(job, due_at=due_at, attempts=job.attempts + 1, waits_for=None, lease=None)
    return fulfillment


def requeue_fulfillment(uow: UnitOfWork, fulfillment: Fulfillment) -> None:
    if (status := get_fulfillment_status(uow, fulfillment)) not in ("pending", "failed"):
        detail = f"The fulfillment is {status}, so there is nothing to deliver."
        raise ConflictError("fulfillment_not_open", detail)
    resolve_case_if_open(uow, FAILED_CASE, fulfillment.id, "retry")
    enqueue_job(uow, QUEUE, fulfillment.order_id, PARTITION)


def _retry_fulfillment(uow: UnitOfWork, case: Case, _note: str) -> None:
    requeue_fulfillment(uow, uow.require_row(Fulfillment, case.subject_id))


FULFILLMENT_CASE_TYPES = (
    CaseType(
        FAILED_CASE,
        (
            CaseAction("retry", _retry_fulfillment),
            CaseAction("dismiss", dismiss_failed_fulfillment),
        ),
    ),
    CaseType(NOT_REFUNDED_CASE, (DISMISS,)),
)


def open_fulfillment_case(uow: UnitOfWork, job: Job) -> None:
    if job.queue == QUEUE:
        (fulfillment,) = uow.find_rows(FULFILLMENTS_BY_ORDER, job.subject_id)
        if get_fulfillment_status(uow, fulfillment) in ("pending", "failed"):
            summary = "The order is paid, but no service has acknowledged its fulfillment."
            order = uow.require_row(Order, job.subject_id)
            open_case(uow, FAILED_CASE, fulfillment.id, summary, order=order, last_error=job.reason)
