"""Cancellation of a refund that the provider has not executed.

A worker commits `first_sent_at` under the customer's lock before it sends a refund, and
cancellation reads it under the same lock. So exactly one of the two takes effect.
"""

from ledgerhook.processor.base.errors import ConflictError
from ledgerhook.processor.base.ids import get_id_time
from ledgerhook.processor.infrastructure.db.unit_of_work import UnitOfWork
from ledgerhook.processor.infrastructure.restores import list_possible_data_losses
from ledgerhook.processor.money_movement.cases.rows import CASE_BY_SUBJECT
from ledgerhook.processor.money_movement.records.payments import Payment
from ledgerhook.processor.money_movement.refunds.outcomes import record_refund_cancellation
from ledgerhook.processor.money_movement.refunds.rows import Refund
from ledgerhook.processor.providers.adapter import Adapter
from ledgerhook.processor.providers.idempotency import has_legacy_workers
from ledgerhook.processor.providers.registry import get_adapter


def cancel_refund(
    uow: UnitOfWork, refund: Refund, reason: str, *, is_operator: bool = False
) -> Refund:
    """Cancel `refund` unless it is cancelled already, or raise `refund_not_cancellable`."""
    if refund.status == "cancelled":
        return refund
    if detail := find_cancellation_blocker(uow, refund, is_operator=is_operator):
        raise ConflictError("refund_not_cancellable", detail, refund_status=refund.status)
    return record_refund_cancellation(uow, refund, reason)


def cancel_unsent_replacement(uow: UnitOfWork, paid_refund: Refund) -> None:
    """Cancel the replacement of `paid_refund`, which had been marked as failed in error."""
    if paid_refund.replaced_by:
        replacement = uow.require_row(Refund, paid_refund.replaced_by)
        if not find_cancellation_blocker(uow, replacement):
            record_refund_cancellation(uow, replacement, f"{paid_refund.id} was paid")


def find_cancellation_blocker(
    uow: UnitOfWork, refund: Refund, *, is_operator: bool = False
) -> str | None:
    """Return why `refund` cannot be cancelled, or None if it can."""
    if not refund.is_open:
        return f"The refund's status is already {refund.status}."
    if refund.first_sent_at or refund.provider_reference:
        return "The refund was sent to the provider."
    adapter = get_adapter(uow, uow.require_row(Payment, refund.payment_id).provider)
    if adapter.capabilities.operator_confirms:
        if not is_operator:
            return "An operator may have paid this manual refund. It needs the scope 'operator'."
    elif _may_be_sent_before_restore(uow, adapter, refund):
        return "The refund may have been sent in the interval that a restore lost."
    if has_legacy_workers(uow):
        return "Version 0.1.0, which cannot read the status cancelled, is still running."
    return None


def _may_be_sent_before_restore(uow: UnitOfWork, adapter: Adapter, refund: Refund) -> bool:
    for restore in list_possible_data_losses(uow):
        if get_id_time(refund.id) > restore.detected_at:
            continue
        if restore.is_holding(adapter.name):
            return True
        # Recovery has posted every lost refund only if it could read the provider's event list.
        if restore.confirmed and (
            not adapter.capabilities.listing
            or uow.find_row(CASE_BY_SUBJECT, (adapter.name, "restore_review"))
        ):
            return True
    return False
