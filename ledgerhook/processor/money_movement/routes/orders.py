"""Routes for orders."""

from typing import Annotated, Self

from ledgerhook.processor.base.errors import ConflictError
from ledgerhook.processor.infrastructure.api.fields import (
    CaseInsensitive,
    CustomerId,
    Page,
    Reference,
)
from ledgerhook.processor.infrastructure.api.pagination import DatedQuery, list_page
from ledgerhook.processor.infrastructure.api.request import Request
from ledgerhook.processor.infrastructure.api.routing import route
from ledgerhook.processor.infrastructure.db.unit_of_work import UnitOfWork
from ledgerhook.processor.money_movement.fulfillment.status import FulfillmentSummary
from ledgerhook.processor.money_movement.orders import lifecycle
from ledgerhook.processor.money_movement.orders.models import OrderRequest, OrderSummary
from ledgerhook.processor.money_movement.payments.models import PaymentSummary
from ledgerhook.processor.money_movement.records.orders import (
    FULFILLMENTS_BY_ORDER,
    OperationName,
    Order,
    OrderState,
)
from ledgerhook.processor.money_movement.records.payments import PAYMENTS_BY_ORDER


class OrderView(OrderSummary):
    payments: list[PaymentSummary]
    fulfillments: list[FulfillmentSummary]

    @classmethod
    def build_view(cls, uow: UnitOfWork, row: Order) -> Self:
        uow.prefetch_key(FULFILLMENTS_BY_ORDER, row.id)
        payments = PaymentSummary.build_views(uow, uow.find_rows(PAYMENTS_BY_ORDER, row.id))
        fulfillments = [
            FulfillmentSummary.build_view(uow, fulfillment)
            for fulfillment in uow.find_rows(FULFILLMENTS_BY_ORDER, row.id)
        ]
        return cls.from_row(row, payments=payments, fulfillments=fulfillments)


class OrderQuery(DatedQuery):
    reference: Reference | None = None
    customer_id: CustomerId | None = None
    state: Annotated[OrderState, CaseInsensitive] | None = None
    operation: Annotated[OperationName, CaseInsensitive] | None = None
    provider_reference: Reference | None = None


_FILTER_CONDITIONS = {
    "provider_reference": (
        "t.id IN (SELECT order_id FROM payment_intents WHERE provider_reference = {})"
    )
}


@route("POST", "/orders", "orders", name="create_order", status=201, requires_idempotency_key=True)
async def create_order(request: Request, body: OrderRequest) -> OrderView:
    """Create an order. If the wallet covers it, it is paid at once."""
    return await request.commit_command(
        lambda uow: OrderView.build_view(uow, lifecycle.create_order(uow, body, request.key))
    )


@route("GET", "/orders", "read", name="list_orders")
async def list_orders(request: Request, query: OrderQuery) -> Page[OrderView]:
    """List orders."""
    return await list_page(
        request.db,
        Order,
        query,
        OrderView.build_view,
        id_prefix="ord",
        conditions=_FILTER_CONDITIONS,
    )


@route("GET", "/orders/{order_id}", "read", name="get_order")
async def get_order(request: Request, order_id: Reference) -> OrderView:
    """Show an order with its payments and fulfillment."""
    return await request.read_view(OrderView, Order, order_id)


@route("POST", "/orders/{order_id}/cancel", "orders", name="cancel_order")
async def cancel_order(request: Request, order_id: Reference) -> OrderView:
    """Cancel an unpaid order, which releases its wallet part."""

    def execute_command(uow: UnitOfWork) -> OrderView:
        order = uow.require_row(Order, order_id)
        if order.is_open:
            order = lifecycle.close_order(uow, order, "cancelled")
        elif order.state != "cancelled":
            detail = f"The order is {order.state}. Only an unpaid, open order can be cancelled."
            raise ConflictError("order_not_open", detail, state=order.state)
        return OrderView.build_view(uow, order)

    return await request.commit_command(execute_command)
