"""Maintenance mode, customer suspension, and the flag that enables settlement hooks.

One statement reads maintenance mode and whether a customer has a `CustomerStatus`, under that
customer's lock. So a customer without a suspension, referral or cart needs no other statement.
"""

from datetime import datetime

from ledgerhook.processor.base.errors import ConflictError, UnavailableError
from ledgerhook.processor.infrastructure.db.loaders import (
    Index,
    SumQuery,
    get_lock_name_for_customer_key,
)
from ledgerhook.processor.infrastructure.db.rows import CustomerRow
from ledgerhook.processor.infrastructure.db.unit_of_work import UnitOfWork
from ledgerhook.processor.money_movement.records.orders import Order
from ledgerhook.sql import load_queries


class CustomerStatus(CustomerRow, frozen=True, gc=False):
    table = "customer_standings"
    key = "customer_id"
    updatable_columns = frozenset({"suspended_at", "reason"})

    customer_id: str
    suspended_at: datetime | None = None
    reason: str | None = None

    @property
    def suspended(self) -> bool:
        return self.suspended_at is not None


_UNWATCHED_ORDERS = Index(
    Order,
    "customer_id",
    where="paid_at IS NULL AND NOT watched",
    predicate=lambda order: order.paid_at is None and not order.watched,
)


_ORDER_FLAGS = SumQuery(
    load_queries("orders")["list_order_flags"],
    {CustomerStatus: lambda status: ((status.customer_id, "has_status"), 1)},
    get_lock_name_for_customer_key,
)


def _has_flag(uow: UnitOfWork, customer_id: str, flag: str) -> bool:
    return bool(uow.get_sums(_ORDER_FLAGS, customer_id).get((customer_id, flag)))


def is_ordering_paused(uow: UnitOfWork, customer_id: str) -> bool:
    return _has_flag(uow, customer_id, "maintenance")


def require_ordering_enabled(uow: UnitOfWork, customer_id: str) -> None:
    if is_ordering_paused(uow, customer_id):
        raise UnavailableError("maintenance_mode", "New orders are paused for maintenance.")


def get_customer_status(uow: UnitOfWork, customer_id: str) -> CustomerStatus | None:
    has_status = _has_flag(uow, customer_id, "has_status")
    return uow.get(CustomerStatus, customer_id) if has_status else None


def reject_suspended_customer(uow: UnitOfWork, customer_id: str) -> None:
    customer_status = get_customer_status(uow, customer_id)
    if customer_status and customer_status.suspended:
        raise ConflictError("customer_suspended", "The customer is suspended.")


def reject_suspended_payer(uow: UnitOfWork, unpaid_order: Order) -> None:
    if unpaid_order.watched:  # a suspension sets it, so other orders need no lookup
        reject_suspended_customer(uow, unpaid_order.customer_id)


def enable_settlement_hooks(uow: UnitOfWork, customer_id: str) -> CustomerStatus:
    """Set `watched` on every order of `customer_id` that is still to settle.

    A listener that tests `Order.watched` skips all other orders, so its module must call this
    when it adds the row that the listener looks for. A test enforces that.
    """
    if customer_status := uow.get(CustomerStatus, customer_id):
        return customer_status  # later orders are created `watched`, so history is scanned once
    for order in uow.find_rows(_UNWATCHED_ORDERS, customer_id):
        uow.update(order, watched=True)
    return uow.add(CustomerStatus(customer_id))
