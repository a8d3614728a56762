"""The final outcome of a provider refund, as reported by the provider or an operator."""

from datetime import datetime

from ledgerhook.processor.base.currencies import format_amount
from ledgerhook.processor.base.errors import ConflictError
from ledgerhook.processor.base.ids import get_id_identity
from ledgerhook.processor.infrastructure.db.loaders import Index
from ledgerhook.processor.infrastructure.db.unit_of_work import UnitOfWork
from ledgerhook.processor.infrastructure.event_ids import derive_event_ids
from ledgerhook.processor.infrastructure.outbox.events import emit_event
from ledgerhook.processor.infrastructure.queues.jobs import Job, build_job_id, send_signal
from ledgerhook.processor.ledger.history import find_posted_transaction
from ledgerhook.processor.ledger.posting import post_transaction
from ledgerhook.processor.money_movement.cases.lifecycle import open_case, resolve_case
from ledgerhook.processor.money_movement.cases.rows import Case
from ledgerhook.processor.money_movement.records.payments import Payment, record_payment_event
from ledgerhook.processor.money_movement.refunds.deferrals import clear_refund_deferral
from ledgerhook.processor.money_movement.refunds.payment_reversal import (
    apply_payment_reversal,
    collect_debt,
)
from ledgerhook.processor.money_movement.refunds.rows import QUEUE, Refund
from ledgerhook.processor.money_movement.wallets.rows import WalletHold
from ledgerhook.processor.providers.registry import get_adapter

OUTCOME_PENDING_CASE_TYPES = ("manual_refund", "refund_unresolved")
"""The case types that stay open until their refund succeeds or fails."""

REFUND_CASES = Index(Case, "subject_id", parent=Refund)


def record_refund_success(
    uow: UnitOfWork, refund: Refund, amount_minor: int, occurred_at: datetime | None = None
) -> None:
    if refund.status == "succeeded":
        return
    payment, held_minor = _release_reservation(uow, refund)
    refund = uow.update(
        refund,
        status="succeeded",
        amount_minor=amount_minor,
        finished_at=uow.now,
        failure_reason=None,
    )
    payment = uow.update(payment, refunded_minor=payment.refunded_minor + amount_minor)
    with derive_event_ids(uow, _get_refund_identity(uow, payment, refund), "succeeded"):
        postings = apply_payment_reversal(uow, payment, "refund")
        post_transaction(
            uow,
            "refund",
            ("refund", refund.id),
            postings,
            occurred_at=occurred_at,
            reason=refund.reason,
        )
        _complete_refund(uow, payment, refund, held_minor)


def record_refund_failure(
    uow: UnitOfWork, refund: Refund, reason: str, occurred_at: datetime | None = None
) -> None:
    if refund.status == "failed":
        return
    has_succeeded = refund.status == "succeeded"
    payment, held_minor = _release_reservation(uow, refund)
    refund = uow.update(refund, status="failed", finished_at=uow.now, failure_reason=reason)
    with derive_event_ids(uow, _get_refund_identity(uow, payment, refund), "failed", has_succeeded):
        if has_succeeded:
            original_transaction = find_posted_transaction(uow, refund.id, "refund")
            payment = uow.update(
                payment, refunded_minor=payment.refunded_minor - refund.amount_minor
            )
            post_transaction(
                uow,
                "refund_reversal",
                ("refund", refund.id),
                apply_payment_reversal(uow, payment, "refund"),
                occurred_at=occurred_at,
                compensates_id=original_transaction.id if original_transaction else None,
            )
        _complete_refund(uow, payment, refund, held_minor)
        amount = format_amount(refund.amount_minor, refund.currency)
        summary = f"A refund of {amount} did not reach the customer: {reason}."
        open_case(uow, "refund_failed", refund.id, summary, payment=payment, reversed=has_succeeded)


def record_refund_cancellation(uow: UnitOfWork, refund: Refund, reason: str) -> Refund:
    payment, held_minor = _release_reservation(uow, refund)
    refund = uow.update(
        refund, status="cancelled", finished_at=uow.now, failure_reason=reason, omitted_minor=0
    )
    record_payment_event(uow, payment, refund.id, "refund_cancelled", refund.amount_minor)
    with derive_event_ids(uow, _get_refund_identity(uow, payment, refund), "cancelled"):
        _complete_refund(uow, payment, refund, held_minor)
    if job := uow.get(Job, build_job_id(QUEUE, refund.id)):
        uow.delete(job)
    return refund


def _get_refund_identity(uow: UnitOfWork, payment: Payment, refund: Refund) -> tuple[str, ...]:
    """Return what identifies `refund` both now and when it is recovered after a restore."""
    match get_adapter(uow, payment.provider).refund_lookup:
        case "total" if refund.status == "succeeded":
            identity = f"total:{payment.refunded_minor}"
        case "identity" | "id" if refund.provider_reference:
            identity = refund.provider_reference
        case _:  # an operator who confirms a lost refund gives no reference
            identity = get_id_identity(refund.id)
    return *payment.external_identity, "refund", identity


def _release_reservation(uow: UnitOfWork, refund: Refund) -> tuple[Payment, int]:
    """Release the reservation of `refund`, if open. Return its payment and wallet hold amount."""
    uow.prefetch_key(REFUND_CASES, refund.id)
    uow.prefetch_key(WalletHold, refund.id)
    payment = uow.require_row(Payment, refund.payment_id)
    if not refund.is_open:
        return payment, 0
    clear_refund_deferral(uow, payment, refund)
    if hold := uow.get(WalletHold, refund.id):
        uow.delete(hold)
    refunding_minor = payment.refunding_minor - refund.amount_minor
    return uow.update(payment, refunding_minor=refunding_minor), hold.amount_minor if hold else 0


def _complete_refund(uow: UnitOfWork, payment: Payment, refund: Refund, held_minor: int) -> None:
    if held_minor:
        # A dispute during the hold was recorded as debt, although the money was in the wallet.
        collect_debt(uow, payment, held_minor)
    for case in uow.find_rows(REFUND_CASES, refund.id):
        if case.type in OUTCOME_PENDING_CASE_TYPES or refund.status == "succeeded":
            resolve_case(uow, case, f"refund_{refund.status}")
    emit_event(uow, f"refund.{refund.status}", refund.id, refund)
    uow.log_on_commit(f"refund_{refund.status}", refund_id=refund.id, payment_id=payment.id)
    send_signal(uow, payment.id)  # resumes updates that raised `AmbiguousRefundError`


def finalize_refund(uow: UnitOfWork, refund: Refund, *, succeeded: bool, reason: str) -> Refund:
    payment = uow.require_row(Payment, refund.payment_id)
    if succeeded:
        record_refund_success(uow, refund, refund.amount_minor)
    else:
        record_refund_failure(uow, refund, reason)
    refund = uow.require_row(Refund, refund.id)
    record_payment_event(uow, payment, refund.id, f"refund_{refund.status}", refund.amount_minor)
    return refund


def resolve_refund_manually(
    uow: UnitOfWork, refund_id: str, reason: str, *, succeeded: bool
) -> Refund:
    """Apply an operator's outcome. The open case proves that no worker is sending the refund."""
    refund = uow.require_row(Refund, refund_id)
    cases = uow.find_rows(REFUND_CASES, refund.id)
    if not any(case.status == "open" and case.type in OUTCOME_PENDING_CASE_TYPES for case in cases):
        detail = f"The refund is {refund.status}, and is not waiting for an operator."
        raise ConflictError("refund_not_awaiting_operator", detail, refund_status=refund.status)
    return finalize_refund(uow, refund, succeeded=succeeded, reason=reason)
