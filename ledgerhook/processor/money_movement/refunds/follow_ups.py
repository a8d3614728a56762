"""The refund of the amount that a full refund omitted because it was disputed."""

from ledgerhook.processor.base.currencies import format_amount
from ledgerhook.processor.base.errors import RequestError
from ledgerhook.processor.infrastructure.db.unit_of_work import UnitOfWork
from ledgerhook.processor.money_movement.cases.lifecycle import open_case
from ledgerhook.processor.money_movement.records.orders import Order
from ledgerhook.processor.money_movement.records.payments import Payment
from ledgerhook.processor.money_movement.refunds.amounts import get_payment_refundable_amount
from ledgerhook.processor.money_movement.refunds.creation import refund_payment
from ledgerhook.processor.money_movement.refunds.replacements import FOLLOW_UP_KEY_PREFIX
from ledgerhook.processor.money_movement.refunds.rows import REFUNDS_BY_ORDER


def refund_omitted_amount(uow: UnitOfWork, payment: Payment, dispute_reference: str) -> None:
    """Refund what was omitted from a full refund of `payment` and is no longer disputed."""
    order = uow.require_row(Order, payment.order_id)
    refunds = [
        refund
        for refund in uow.find_rows(REFUNDS_BY_ORDER, order.id)
        if (refund.payment_id or order.payment_id) == payment.id
        and refund.omitted_minor > payment.disputed_minor
    ]
    if not refunds:
        return
    for refund in refunds:
        uow.update(refund, omitted_minor=payment.disputed_minor)
    refund = refunds[-1]  # the latest full refund omitted what the earlier ones did
    amount_minor = min(
        refund.omitted_minor - payment.disputed_minor, get_payment_refundable_amount(order, payment)
    )
    if not amount_minor:
        return
    try:
        with uow.open_savepoint():
            refund_payment(
                uow,
                payment,
                amount_minor,
                refund.reason,
                FOLLOW_UP_KEY_PREFIX + dispute_reference,
                refund.omitted_destination or "provider",
                metadata=refund.metadata,
            )
    except RequestError as error:
        amount = format_amount(amount_minor, payment.currency)
        summary = f"A dispute returned {amount} that a refund omitted. Refund it: {error.detail}"
        open_case(uow, "refund_omitted", refund.id, summary, payment=payment)
