"""The retry of a failed refund: one replacement, with the same amount, reason and metadata."""

from ledgerhook.processor.base.errors import ConflictError
from ledgerhook.processor.infrastructure.db.unit_of_work import UnitOfWork
from ledgerhook.processor.money_movement.records.payments import Payment
from ledgerhook.processor.money_movement.refunds.creation import refund_payment
from ledgerhook.processor.money_movement.refunds.replacements import (
    OPERATOR_RETRY_KEY_PREFIX,
    build_retry_purpose,
    map_replacement_ids,
)
from ledgerhook.processor.money_movement.refunds.rows import REFUNDS_BY_ORDER, Destination, Refund


def find_replacement_id(uow: UnitOfWork, refund: Refund) -> str | None:
    return map_replacement_ids(uow.find_rows(REFUNDS_BY_ORDER, refund.order_id)).get(refund.id)


def retry_refund(
    uow: UnitOfWork, refund: Refund, destination: Destination = "provider", *, is_operator: bool
) -> Refund:
    """Create and return the replacement of the failed `refund`."""
    if refund.status != "failed":
        detail = f"The refund's status is {refund.status}. Only a failed refund can be retried."
        raise ConflictError("refund_not_failed", detail, refund_status=refund.status)
    if replacement_id := find_replacement_id(uow, refund):
        detail = f"The refund was already replaced by {replacement_id}."
        raise ConflictError("refund_already_replaced", detail, replaced_by=replacement_id)
    return refund_payment(
        uow,
        uow.require_row(Payment, refund.payment_id),
        refund.amount_minor,
        refund.reason,
        OPERATOR_RETRY_KEY_PREFIX + refund.id if is_operator else "",
        destination,
        build_retry_purpose(refund),
        metadata=refund.metadata,
        replaces=refund.id,
    )
