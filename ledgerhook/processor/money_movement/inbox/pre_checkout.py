"""Validation of the `PreCheckoutQuery` that a provider sends before it charges the customer."""

from ledgerhook.processor.infrastructure.db.unit_of_work import UnitOfWork
from ledgerhook.processor.money_movement.records.orders import Order
from ledgerhook.processor.money_movement.records.payments import Payment
from ledgerhook.processor.providers.adapter import PreCheckoutQuery


def get_pre_checkout_error(uow: UnitOfWork, provider: str, query: PreCheckoutQuery) -> str | None:
    """Return an error message for the customer, or `None` if the payment would settle its order."""
    payment = uow.get(Payment, query.payment_id) if query.payment_id else None
    if payment is None or payment.provider != provider:
        return "This invoice is not known."
    order = uow.require_row(Order, payment.order_id)
    if order.paid_at:
        return "This order is already paid."
    if not order.is_open or order.expires_at <= uow.now:
        return "This order is no longer open."
    if (query.amount_minor, query.currency) != (order.external_minor, order.currency):
        return "The amount is not that of the order."
    return None
