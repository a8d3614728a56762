"""Refunds that wait for a provider's balance, counted in one case per provider and currency."""

from datetime import timedelta
from typing import Any

from ledgerhook.processor.base.ids import get_id_identity
from ledgerhook.processor.infrastructure.db.unit_of_work import UnitOfWork
from ledgerhook.processor.infrastructure.queues.jobs import Job, build_job_id, enqueue_job
from ledgerhook.processor.money_movement.cases.lifecycle import (
    open_case,
    resolve_case,
    resolve_case_if_open,
)
from ledgerhook.processor.money_movement.cases.rows import CASE_BY_SUBJECT, Case, get_case_lock_name
from ledgerhook.processor.money_movement.records.payments import Payment
from ledgerhook.processor.money_movement.refunds.rows import QUEUE, Refund

_INITIAL_DELAY_SECONDS, _MAX_DELAY_SECONDS = 10, 900
_DEFERRAL_TIMEOUT = timedelta(days=14)


def can_defer_refund(uow: UnitOfWork, refund: Refund) -> bool:
    return refund.is_open and uow.now < refund.created_at + _DEFERRAL_TIMEOUT


def defer_refund(uow: UnitOfWork, payment: Payment, refund: Refund) -> None:
    """Make `refund`, whose attempt failed for an insufficient balance, unsent again.

    A provider replays that failure under the same key, so `deferral_count` changes the key.
    """
    references = refund.deferred_references
    if refund.provider_reference:
        references = [*(references or ()), refund.provider_reference]
    uow.update(
        refund,
        status="pending",
        first_sent_at=None,
        provider_key=None,
        provider_reference=None,
        deferral_count=refund.deferral_count + 1,
        deferred_references=references,
    )
    mark_refund_deferred(uow, payment, refund)
    job = uow.get(Job, build_job_id(QUEUE, refund.id))
    resolve_case_if_open(uow, "refund_unresolved", refund.id, "refund_deferred")
    max_delay_seconds = min(_INITIAL_DELAY_SECONDS * 2**refund.deferral_count, _MAX_DELAY_SECONDS)
    jitter_factor = 1 - int(get_id_identity(refund.id), 16) % 500 / 1000
    due_at = uow.now + timedelta(seconds=max_delay_seconds * jitter_factor)
    enqueue_job(uow, QUEUE, refund.id, job.lane if job else payment.provider, due_at)


def mark_refund_deferred(uow: UnitOfWork, payment: Payment, refund: Refund) -> None:
    if refund.deferral_reason:
        return
    uow.update(refund, deferral_reason="insufficient_balance")
    open_case(
        uow,
        "provider_balance_insufficient",
        _build_subject_id(payment),
        f"Refunds wait until the {payment.currency} balance at {payment.provider} covers them.",
        currency=payment.currency,
        provider=payment.provider,
        **_compute_totals(_find_balance_case(uow, payment), 1, refund.amount_minor),
    )


def clear_refund_deferral(uow: UnitOfWork, payment: Payment, refund: Refund) -> None:
    if not refund.deferral_reason:
        return
    uow.update(refund, deferral_reason=None)
    if case := _find_balance_case(uow, payment):
        totals = _compute_totals(case, -1, -refund.amount_minor)
        case = uow.update(case, evidence=case.evidence | totals)
        if not totals["refund_count"]:
            resolve_case(uow, case, "no_deferred_refunds")


def _build_subject_id(payment: Payment) -> str:
    return f"{payment.provider}:{payment.currency}"


def _find_balance_case(uow: UnitOfWork, payment: Payment) -> Case | None:
    subject_id = _build_subject_id(payment)
    uow.acquire_lock(get_case_lock_name(subject_id))
    return uow.find_row(CASE_BY_SUBJECT, (subject_id, "provider_balance_insufficient"))


def _compute_totals(case: Case | None, count_delta: int, delta_minor: int) -> dict[str, Any]:
    evidence = case.evidence if case else {}
    return {
        "refund_count": evidence.get("refund_count", 0) + count_delta,
        "deferred_minor": evidence.get("deferred_minor", 0) + delta_minor,
    }
