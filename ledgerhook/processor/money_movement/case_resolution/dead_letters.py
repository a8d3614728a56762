"""Cases for dead-lettered jobs that may involve money. The job is kept while its case is open."""

from ledgerhook.processor.base.currencies import format_amount
from ledgerhook.processor.infrastructure.db.unit_of_work import UnitOfWork
from ledgerhook.processor.infrastructure.queues.jobs import Job
from ledgerhook.processor.money_movement.cases.case_types import CASE_TYPES, CaseType
from ledgerhook.processor.money_movement.cases.lifecycle import open_case
from ledgerhook.processor.money_movement.cases.rows import CASE_BY_SUBJECT, Case
from ledgerhook.processor.money_movement.inbox.rows import QUEUE as WEBHOOKS
from ledgerhook.processor.money_movement.records.orders import FULFILLMENTS_BY_ORDER
from ledgerhook.processor.money_movement.records.payments import Payment
from ledgerhook.processor.money_movement.refunds.rows import QUEUE as REFUNDS
from ledgerhook.processor.money_movement.refunds.rows import Refund


def _find_case_type(queue: str) -> CaseType | None:
    return next((case_type for case_type in CASE_TYPES.values() if case_type.queue == queue), None)


def find_dead_letter_case(uow: UnitOfWork, job: Job) -> Case | None:
    if job.queue == "fulfillment":  # its subject is the order, and its case's the fulfillment
        (fulfillment,) = uow.find_rows(FULFILLMENTS_BY_ORDER, job.subject_id)
        return uow.find_row(CASE_BY_SUBJECT, (fulfillment.id, "fulfillment_failed"))
    case_type = _find_case_type(job.queue)
    return uow.find_row(CASE_BY_SUBJECT, (job.subject_id, case_type.name)) if case_type else None


def open_dead_letter_case(uow: UnitOfWork, job: Job) -> None:
    case_type = _find_case_type(job.queue)
    if case_type is None:
        return
    if job.queue == REFUNDS and not uow.require_row(Refund, job.subject_id).is_open:
        return
    payment, amount = _get_payment_and_amount(uow, job)
    summary = case_type.summary_template.format(provider=job.dependency, amount=amount)
    open_case(
        uow,
        case_type.name,
        job.subject_id,
        f"{summary}: {job.reason}.",
        payment=payment,
        provider=job.dependency,
        attempts=job.attempts,
    )


def _get_payment_and_amount(uow: UnitOfWork, job: Job) -> tuple[Payment | None, str | None]:
    if job.queue == WEBHOOKS:
        return None, None
    if job.queue == REFUNDS:
        refund = uow.require_row(Refund, job.subject_id)
        payment, amount_minor = uow.require_row(Payment, refund.payment_id), refund.amount_minor
    else:
        payment = uow.require_row(Payment, job.subject_id)
        amount_minor = payment.amount_minor
    return payment, format_amount(amount_minor, payment.currency)
