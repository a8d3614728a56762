"""Opening, reopening and resolving cases."""

from datetime import datetime
from typing import Any, Protocol

from pydantic import Field

from ledgerhook.processor.base.hooks import Hook
from ledgerhook.processor.infrastructure.api.fields import View
from ledgerhook.processor.infrastructure.db.unit_of_work import UnitOfWork
from ledgerhook.processor.infrastructure.outbox.events import (
    EventGroup,
    add_notification,
    emit_event,
)
from ledgerhook.processor.infrastructure.queues.jobs import Job, build_job_id
from ledgerhook.processor.money_movement.cases.case_types import CASE_TYPES, CaseTypeName
from ledgerhook.processor.money_movement.cases.rows import CASE_BY_SUBJECT, Case, CaseStatus
from ledgerhook.processor.money_movement.records.orders import Order
from ledgerhook.processor.money_movement.records.payments import Payment


class CaseSummary(View):
    id: str
    type: str
    status: CaseStatus
    summary: str
    subject_id: str
    customer_id: str | None
    order_id: str | None
    payment_id: str | None
    currency: str | None
    amount_minor: int = Field(description="The unapplied money that the case holds.")
    evidence: dict[str, Any]
    resolution: str | None
    note: str | None
    created_at: datetime
    resolved_at: datetime | None


class CaseOwner(Protocol):
    """The row that gives a case its customer and currency, if it has no payment or order."""

    @property
    def customer_id(self) -> str: ...

    @property
    def currency(self) -> str: ...


CASE_EVENTS = EventGroup(CaseSummary, "case.opened", "case.resolved")
case_opened: Hook[[UnitOfWork, Case]] = Hook()
"""Called for a new case, not for a reopened one."""


def open_case(
    uow: UnitOfWork,
    type: CaseTypeName,
    subject_id: str,
    summary: str,
    *,
    payment: Payment | None = None,
    order: Order | None = None,
    owner: CaseOwner | None = None,
    amount_minor: int = 0,
    currency: str | None = None,
    reopen: bool = True,
    **evidence: Any,
) -> Case:
    """Open the case for (`subject_id`, `type`), or update the existing one."""
    if type not in CASE_TYPES:
        raise ValueError(f"case type {type!r} is not listed in wiring.py")
    source_row = payment or order or owner
    if case := uow.find_row(CASE_BY_SUBJECT, (subject_id, type)):
        if case.status == "resolved" and not reopen:
            return case
        return reopen_case(uow, uow.update(case, summary=summary, evidence=evidence))
    case = Case(
        id=uow.generate_id("case"),
        type=type,
        subject_id=subject_id,
        status="open",
        summary=summary,
        evidence=evidence,
        created_at=uow.now,
        customer_id=source_row.customer_id if source_row else None,
        order_id=payment.order_id if payment else order.id if order else None,
        payment_id=payment.id if payment else order.payment_id if order else None,
        currency=source_row.currency if source_row else currency,
        amount_minor=amount_minor,
    )
    _emit_case_opened_event(uow, uow.add(case))
    case_opened(uow, case)
    return uow.require_row(Case, case.id)


def reopen_case(uow: UnitOfWork, case: Case) -> Case:
    if case.status == "resolved":
        case = uow.update(case, status="open", resolution=None, resolved_at=None)
        _emit_case_opened_event(uow, case)
    return case


def _emit_case_opened_event(uow: UnitOfWork, case: Case) -> None:
    emit_event(uow, "case.opened", case.id, case)
    add_notification(uow, "case", case.id, case.type, case.amount_minor or None, case.currency)
    uow.log_on_commit(
        "case_opened", "warning", case_id=case.id, type=case.type, order_id=case.order_id
    )


def resolve_case(uow: UnitOfWork, case: Case, resolution: str, note: str | None = None) -> Case:
    if case.status == "open":
        changes = {"resolution": resolution, "note": note or case.note, "resolved_at": uow.now}
        case = uow.update(case, status="resolved", **changes)
        emit_event(uow, "case.resolved", case.id, case)
        _delete_dead_letter_job(uow, case)
    return case


def _delete_dead_letter_job(uow: UnitOfWork, case: Case) -> None:
    case_type = CASE_TYPES.get(case.type)
    if case_type and case_type.queue:
        job = uow.get(Job, build_job_id(case_type.queue, case.subject_id))
        if job and job.due_at is None:
            uow.delete(job)


def resolve_case_if_open(
    uow: UnitOfWork, type: CaseTypeName, subject_id: str, resolution: str
) -> None:
    """Resolve the subject's case of this `type`, if any, because its cause no longer exists."""
    if case := uow.find_row(CASE_BY_SUBJECT, (subject_id, type)):
        resolve_case(uow, case, resolution)
