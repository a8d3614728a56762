"""Order quotes, and the checks of a priced order before it is created."""

from pydantic import Field

from ledgerhook.processor.base.errors import ConflictError
from ledgerhook.processor.infrastructure.api.fields import View
from ledgerhook.processor.infrastructure.api.request import Request
from ledgerhook.processor.infrastructure.api.routing import route
from ledgerhook.processor.infrastructure.db.unit_of_work import UnitOfWork
from ledgerhook.processor.money_movement.orders.customer_status import require_ordering_enabled
from ledgerhook.processor.money_movement.orders.lifecycle import price_order
from ledgerhook.processor.money_movement.orders.models import OrderRequest
from ledgerhook.processor.money_movement.records.orders import Order
from ledgerhook.processor.money_movement.wallets.wallet import build_insufficient_funds_error


class QuoteView(View):
    currency: str
    plan: str | None
    subtotal_minor: int
    discount_minor: int
    total_minor: int
    wallet_minor: int
    external_minor: int = Field(description="The amount payable through a provider.")


def require_agreed_price(order: Order, agreed_minor: int) -> None:
    if order.total_minor > agreed_minor:
        detail = f"The price is now {order.total_minor}, above the {agreed_minor} agreed to."
        raise ConflictError("price_rose", detail, total_minor=order.total_minor)


def require_wallet_coverage(order: Order) -> None:
    if order.external_minor:
        raise build_insufficient_funds_error(order.total_minor, order.wallet_minor)


@route("POST", "/quotes", "read", name="create_quote")
async def create_quote(request: Request, body: OrderRequest) -> QuoteView:
    """Price an order, or return the error that would reject it. Nothing is created or reserved."""

    def build_quote(uow: UnitOfWork) -> QuoteView:
        require_ordering_enabled(uow, body.customer_id)
        return QuoteView.from_row(price_order(uow, body))

    return await request.db.read_snapshot(build_quote)
