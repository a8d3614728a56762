"""One item of a batch: how much it refunds, and the creation of its ordinary refunds."""

from msgspec.structs import replace

from ledgerhook.processor.base.errors import ConflictError, InvalidRequestError
from ledgerhook.processor.infrastructure.db.loaders import Index
from ledgerhook.processor.infrastructure.db.unit_of_work import UnitOfWork
from ledgerhook.processor.infrastructure.event_ids import derive_event_ids
from ledgerhook.processor.money_movement.disputes.rows import Dispute
from ledgerhook.processor.money_movement.records.orders import Order
from ledgerhook.processor.money_movement.records.payments import Payment
from ledgerhook.processor.money_movement.refund_batches.rows import BatchItem, RefundBatch
from ledgerhook.processor.money_movement.refunds.amounts import (
    get_order_refundable_amount,
    get_payment_refundable_amount,
    get_remaining_amount,
)
from ledgerhook.processor.money_movement.refunds.creation import (
    list_refund_destinations,
    refund_payment,
)
from ledgerhook.processor.money_movement.refunds.identity import (
    build_refund_identity,
    find_recovered_refund,
)
from ledgerhook.processor.money_movement.refunds.order_refunds import refund_order
from ledgerhook.processor.money_movement.refunds.order_totals import is_topup_payment

OPEN_DISPUTES = Index(
    Dispute,
    "payment_id",
    where="status = 'open'",
    predicate=lambda dispute: dispute.status == "open",
    parent=Payment,
)
_DETAILS_BY_CAUSE = {
    "not_found": "There is no such payment or order.",
    "duplicate": "An earlier item names the same payment or order.",
    "currency_mismatch": "It was paid in another currency.",
    "not_paid": "No money was paid.",
    "refund_too_large": "The amount is more than was ever paid.",
    "disputed": "The payment is disputed.",
    "already_refunded": "It is already refunded, or being refunded.",
    "partly_refunded": "A part is already refunded, or being refunded.",
    "not_refundable": "Money was written off, or traded in for a later order.",
    "paid_from_wallet": "A wallet paid for a part, which only the order's refund returns to it.",
}


def skip_item(item: BatchItem, cause: str, detail: str | None = None) -> BatchItem:
    detail = detail or _DETAILS_BY_CAUSE[cause]
    return replace(
        item, state="skipped", amount_minor=0, wallet_minor=0, cause=cause, detail=detail
    )


def preview_item(uow: UnitOfWork, batch: RefundBatch, item: BatchItem) -> BatchItem:
    """Return `item` with the amount that it would refund now. `uow` must be read-only."""
    item = _limit_item_amount(uow, batch, item)
    if item.state == "skipped" or item.amount_minor == item.wallet_minor:
        return item
    order, payment = (
        uow.require_row(Order, item.order_id),
        uow.require_row(Payment, item.payment_id),
    )
    destinations = list_refund_destinations(uow, payment, item.amount_minor - item.wallet_minor)
    if "provider" in destinations and not is_topup_payment(order, payment):
        return item
    # Only these refunds can still be rejected, so only they are worth the cost of a simulation.
    simulated_item = _create_item_refunds(uow, batch, item)
    return simulated_item if simulated_item.state == "skipped" else item


def execute_item(uow: UnitOfWork, batch: RefundBatch, item: BatchItem) -> BatchItem:
    """Create the refunds of `item`, and return it as `created` or `skipped`."""
    item = _limit_item_amount(uow, batch, item)
    return item if item.state == "skipped" else _create_item_refunds(uow, batch, item)


def _limit_item_amount(uow: UnitOfWork, batch: RefundBatch, item: BatchItem) -> BatchItem:
    order = uow.require_row(Order, item.order_id)
    payment = uow.require_row(Payment, item.payment_id) if item.payment_id else None
    is_applied = order.payment_id == item.payment_id
    if payment and not item.is_order_refund:
        paid_minor = payment.received_minor
        refundable_minor = get_payment_refundable_amount(order, payment)
    else:
        paid_minor = order.paid_minor
        refundable_minor = get_order_refundable_amount(order, payment)
    if not paid_minor:
        return skip_item(item, "not_paid")
    expected_minor = item.requested_minor or paid_minor
    # Such an amount is probably in the wrong unit, so it is not reduced to a full refund.
    if expected_minor > max(paid_minor, order.paid_minor if is_applied else 0):
        return skip_item(item, "refund_too_large")
    recovered_minor = _get_recovered_amount(uow, batch, item, payment) if payment else 0
    if payment and not recovered_minor and _has_unposted_dispute(uow, payment):
        return skip_item(item, "disputed")
    amount_minor = min(expected_minor, refundable_minor + recovered_minor)
    external_minor = recovered_minor + (get_remaining_amount(payment) if payment else 0)
    wallet_minor = max(0, amount_minor - external_minor)
    omits_wallet_part = (
        is_applied
        and order.wallet_minor > order.wallet_refunded_minor
        and not item.is_order_refund
        and (item.requested_minor or order.paid_minor) > paid_minor
    )
    cause = "paid_from_wallet" if wallet_minor or omits_wallet_part else None
    if amount_minor < (min(expected_minor, paid_minor) if omits_wallet_part else expected_minor):
        cause = _find_reduction_cause(order, payment, amount_minor)
        if not amount_minor:
            return skip_item(item, cause)
    detail = _DETAILS_BY_CAUSE[cause] if cause else None
    return replace(
        item, amount_minor=amount_minor, wallet_minor=wallet_minor, cause=cause, detail=detail
    )


def _has_unposted_dispute(uow: UnitOfWork, payment: Payment) -> bool:
    """Return whether a dispute is open, although `disputed_minor` has no withdrawal for it yet."""
    return not payment.disputed_minor and bool(uow.find_rows(OPEN_DISPUTES, payment.id))


def _find_reduction_cause(order: Order, payment: Payment | None, amount_minor: int) -> str:
    if payment and payment.disputed_minor:
        return "disputed"
    if order.refunded_minor or (
        payment and payment.refunded_minor + payment.refunding_minor + payment.credited_minor
    ):
        return "partly_refunded" if amount_minor else "already_refunded"
    return "not_refundable"


def _build_purpose(batch: RefundBatch) -> str:
    """A batch refunds a payment at most once, so the two identify the refund."""
    return f"batch:{batch.id}"


def _get_recovered_amount(
    uow: UnitOfWork, batch: RefundBatch, item: BatchItem, payment: Payment
) -> int:
    """Return the amount of the item's own refund, if a restore lost it and recovery found it."""
    if not (payment.refunded_minor or payment.refunding_minor):
        return 0
    identity = build_refund_identity(uow, payment, _build_purpose(batch))
    refund = find_recovered_refund(uow, payment, identity, item.requested_minor, "provider")
    return refund.amount_minor if refund else 0


def _is_full_refund(uow: UnitOfWork, item: BatchItem) -> bool:
    """Return whether `item` requests all that is left, including what a dispute may return."""
    if not item.requested_minor:
        return True
    payment = uow.require_row(Payment, item.payment_id) if item.payment_id else None
    reduction_minor = item.requested_minor - item.amount_minor
    return reduction_minor > 0 and reduction_minor >= (payment.disputed_minor if payment else 0)


def _create_item_refunds(uow: UnitOfWork, batch: RefundBatch, item: BatchItem) -> BatchItem:
    amount_minor = None if _is_full_refund(uow, item) else item.amount_minor
    arguments = (amount_minor, batch.reason, batch.id)
    try:
        with uow.open_savepoint(), derive_event_ids(uow, batch.id, item.target):
            if item.is_order_refund:
                order = uow.require_row(Order, item.order_id)
                refunds = refund_order(
                    uow, order, *arguments, purpose=_build_purpose(batch), is_bulk=True
                )
            else:
                payment = uow.require_row(Payment, item.payment_id)
                refunds = [
                    refund_payment(
                        uow, payment, *arguments, purpose=_build_purpose(batch), is_bulk=True
                    )
                ]
    except (ConflictError, InvalidRequestError) as error:
        return skip_item(item, error.code, error.detail)
    return replace(
        item,
        state="created",
        refund_id=refunds[0].id,
        amount_minor=sum(refund.amount_minor for refund in refunds),
        wallet_minor=sum(refund.amount_minor for refund in refunds if not refund.payment_id),
    )
