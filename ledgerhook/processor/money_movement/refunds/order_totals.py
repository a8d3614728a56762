"""An order's refunded and lost amounts, derived from its payment and its wallet part."""

from ledgerhook.processor.infrastructure.db.unit_of_work import UnitOfWork
from ledgerhook.processor.money_movement.orders.lifecycle import (
    emit_order_event,
    order_reversal_changed,
    transition_order,
)
from ledgerhook.processor.money_movement.orders.operations import OPERATIONS
from ledgerhook.processor.money_movement.records.orders import Order, OrderState
from ledgerhook.processor.money_movement.records.payments import Payment


def prefetch_payment_orders(uow: UnitOfWork, payments: list[Payment]) -> None:
    # Every command on a payment also reads its order.
    uow.prefetch_keys(Order, [payment.order_id for payment in payments])


def is_topup_payment(order: Order, payment: Payment) -> bool:
    return order.payment_id == payment.id and OPERATIONS[order.operation].credits_wallet


def sync_order(uow: UnitOfWork, payment: Payment) -> None:
    """Update the reversal totals of the order, unless `payment` is unapplied."""
    order = uow.require_row(Order, payment.order_id)
    if order.payment_id != payment.id:
        return
    uncredited_minor = payment.received_minor - payment.credited_minor
    provider_refunded_minor = min(payment.refunded_minor, uncredited_minor)
    refunded_minor = order.wallet_refunded_minor + payment.credited_minor + provider_refunded_minor
    lost_minor = min(payment.lost_minor, uncredited_minor - provider_refunded_minor)
    if (refunded_minor, lost_minor) != (order.refunded_minor, order.lost_minor):
        set_order_reversal_totals(uow, order, refunded_minor, lost_minor=lost_minor)


def set_order_reversal_totals(
    uow: UnitOfWork, old_order: Order, refunded_minor: int, **changes: int
) -> Order:
    state: OrderState = "fulfilled" if old_order.fulfilled_at else "paid"
    if refunded_minor == old_order.paid_minor:
        state = "refunded"
    elif refunded_minor:
        state = "partially_refunded"
    new_order = transition_order(uow, old_order, state, refunded_minor=refunded_minor, **changes)
    if refunded_minor < old_order.refunded_minor:
        emit_order_event(uow, "order.refund_reversed", new_order)
    elif refunded_minor > old_order.refunded_minor or state != old_order.state:
        emit_order_event(uow, f"order.{state}", new_order)
    OPERATIONS[new_order.operation].sync_purchase(uow, new_order)
    order_reversal_changed(uow, old_order, new_order)
    return uow.require_row(Order, new_order.id)
