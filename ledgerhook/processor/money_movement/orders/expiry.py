"""Expiry of orders whose payment window has passed."""

from ledgerhook.processor.infrastructure.db.unit_of_work import UnitOfWork
from ledgerhook.processor.infrastructure.maintenance_tasks import (
    define_maintenance_task,
    process_due_keys,
)
from ledgerhook.processor.infrastructure.services import Services
from ledgerhook.processor.money_movement.orders.lifecycle import close_order
from ledgerhook.processor.money_movement.records.orders import Order
from ledgerhook.sql import load_queries


def expire_order(uow: UnitOfWork, order_id: str) -> None:
    order = uow.require_row(Order, order_id)
    if order.is_open and order.expires_at <= uow.now:
        close_order(uow, order, "expired")


@define_maintenance_task(name="expire_orders")
async def expire_orders(services: Services) -> int:
    return await process_due_keys(
        services.db, load_queries("orders")["list_expired_orders"], expire_order
    )
