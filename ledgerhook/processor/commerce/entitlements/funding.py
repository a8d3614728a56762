"""Funding: the orders whose payments a period or an add-on consists of."""

from collections.abc import Iterable

from ledgerhook.processor.commerce.entitlements.schedule import Share, Span
from ledgerhook.processor.commerce.terms import Terms
from ledgerhook.processor.infrastructure.db.loaders import Index
from ledgerhook.processor.infrastructure.db.unit_of_work import UnitOfWork
from ledgerhook.processor.money_movement.records.orders import Order

PLAN_CHANGE_OPERATIONS = ("upgrade", "downgrade")
_PLAN_CHANGES_BY_CUSTOMER = Index(
    Order,
    "customer_id",
    where="operation IN ('upgrade', 'downgrade')",
    predicate=lambda order: order.operation in PLAN_CHANGE_OPERATIONS,
)


def get_retained_amount(order: Order) -> int:
    """Return `paid_minor` net of completed refunds and lost disputes."""
    return order.paid_minor - order.refunded_minor - order.lost_minor


def is_fully_reversed(order: Order) -> bool:
    return order.is_reversed and not get_retained_amount(order)


def get_withheld_amounts(order: Order) -> dict[str, int]:
    """Return the amount that creating `order` withheld from refunds, by traded-in order id."""
    return (order.operation in PLAN_CHANGE_OPERATIONS and Terms.from_order(order).replaces) or {}


def resolve_shares(uow: UnitOfWork, spans: Iterable[Span]) -> list[Span]:
    """Return `spans`, with `shares` derived from the order for those that store none."""
    return uow.map_items(lambda span: _derive_shares(uow, span), spans)


def _derive_shares(uow: UnitOfWork, span: Span) -> Span:
    if span.shares or span.order_id is None:
        return span
    order = uow.require_row(Order, span.order_id)
    shares = [
        Share(
            order_id,
            amount_minor,
            span.seconds * amount_minor // (order.paid_minor + span.carried_minor),
            is_traded_in=True,
        )
        for order_id, amount_minor in _allocate_carried_amount(uow, order, span.carried_minor)
    ]
    own_seconds = span.seconds - sum(share.seconds for share in shares)
    return span.replace_shares([*shares, Share(order.id, order.paid_minor, own_seconds)])


def _allocate_carried_amount(
    uow: UnitOfWork, order: Order, carried_minor: int
) -> list[tuple[str | None, int]]:
    """Allocate `carried_minor`, the only funding that 0.1.0 stored, to the replaced orders."""
    if not carried_minor:
        return []
    amounts_by_plan_change = {
        plan_change.id: get_withheld_amounts(plan_change)
        for plan_change in uow.find_rows(_PLAN_CHANGES_BY_CUSTOMER, order.customer_id)
    }
    withheld_amounts: dict[str, int] = {}
    pending_order_ids = [order.id]
    while pending_order_ids:
        amounts = amounts_by_plan_change.pop(pending_order_ids.pop(), {})
        withheld_amounts |= amounts
        pending_order_ids += amounts
    allocations: list[tuple[str | None, int]] = []
    # Reversed orders come last: `carried_minor` excludes those whose reversal 0.1.0 processed.
    replaced_orders = uow.get_rows(Order, withheld_amounts)
    for replaced_order in sorted(replaced_orders, key=lambda row: row.is_reversed):
        amount_minor = min(carried_minor, withheld_amounts[replaced_order.id])
        allocations.append((replaced_order.id, amount_minor))
        carried_minor -= amount_minor
    return [allocation for allocation in (*allocations, (None, carried_minor)) if allocation[1]]
