"""Saved carts: order drafts that are purchased from the wallet once its balance is sufficient."""

from datetime import datetime, timedelta
from typing import Any, Literal

from pydantic import Field

from ledgerhook.processor.base.errors import RequestError
from ledgerhook.processor.commerce.order_drafts import (
    OrderDraft,
    cancel_draft,
    close_draft,
    find_open_draft,
    find_unexpired_draft,
    refresh_draft,
    reprice_draft,
    require_open_draft,
    save_draft,
)
from ledgerhook.processor.commerce.quotes import require_wallet_coverage
from ledgerhook.processor.infrastructure.api.fields import Amount, Body, CustomerId, Reference, View
from ledgerhook.processor.infrastructure.api.partial_updates import Patch
from ledgerhook.processor.infrastructure.api.request import Request, build_field_error
from ledgerhook.processor.infrastructure.api.routing import route
from ledgerhook.processor.infrastructure.db.unit_of_work import UnitOfWork
from ledgerhook.processor.infrastructure.maintenance_tasks import (
    define_maintenance_task,
    process_due_keys,
)
from ledgerhook.processor.infrastructure.outbox.events import EventGroup, emit_event
from ledgerhook.processor.infrastructure.queues.jobs import Job, enqueue_job
from ledgerhook.processor.infrastructure.queues.queue import Queue
from ledgerhook.processor.infrastructure.services import Services
from ledgerhook.processor.money_movement.orders.customer_status import (
    enable_settlement_hooks,
    is_ordering_paused,
)
from ledgerhook.processor.money_movement.orders.lifecycle import create_order, price_order
from ledgerhook.processor.money_movement.orders.models import Choice, OrderRequest
from ledgerhook.processor.money_movement.records.orders import Order
from ledgerhook.sql import load_queries

CartStatus = Literal["open", "purchased", "cancelled", "expired"]


class Cart(OrderDraft, frozen=True, gc=False):
    table = "carts"
    resource_name = "cart"
    id_prefix = "cart"
    lifetime = timedelta(days=30)
    updatable_columns = OrderDraft.updatable_columns | {"seen_minor", "auto_purchase", "blocked_by"}

    seen_minor: int
    auto_purchase: bool
    blocked_by: str | None = None


class CartRequest(Choice):
    auto_purchase: bool = Field(
        True, description="Whether the cart may be purchased automatically."
    )


class PurchaseRequest(Body):
    max_total_minor: Amount | None = Field(
        None, description="The maximum accepted total. Defaults to the cart's `seen_minor`."
    )


class CartView(View):
    id: str
    customer_id: str
    status: CartStatus
    choice: dict[str, Any]
    seen_minor: int = Field(description="The total when the cart was last saved.")
    auto_purchase: bool
    blocked_by: str | None = Field(
        description="The error code that blocks the purchase, other than `insufficient_funds`."
    )
    order_id: str | None
    expires_at: datetime


CART_EVENTS = EventGroup(
    CartView, "cart.purchased", "cart.blocked", "cart.cancelled", "cart.expired"
)


def purchase_saved_cart(uow: UnitOfWork, cart_id: str, agreed_minor: int | None = None) -> Cart:
    cart = refresh_draft(uow, Cart, cart_id)
    if cart.status == "purchased":
        return cart
    agreed_minor = cart.seen_minor if agreed_minor is None else agreed_minor
    request, quote = reprice_draft(uow, cart, agreed_minor)
    require_wallet_coverage(quote)
    order = create_order(uow, request, f"cart:{cart.id}")
    return close_draft(uow, cart, "purchased", order_id=order.id, blocked_by=None)


def process_cart(uow: UnitOfWork, cart_id: str) -> None:
    """Expire or purchase the cart, if either is due."""
    cart = refresh_draft(uow, Cart, cart_id)
    if (
        cart.status == "open"
        and cart.auto_purchase
        and not is_ordering_paused(uow, cart.customer_id)
    ):
        try:
            with uow.open_savepoint():
                purchase_saved_cart(uow, cart_id)
        except RequestError as error:
            error_code = None if error.code == "insufficient_funds" else error.code
            if error_code != cart.blocked_by:
                cart = uow.update(cart, blocked_by=error_code)
                if error_code:
                    emit_event(uow, "cart.blocked", cart.id, cart)


@define_maintenance_task(name="attend_to_carts")
async def process_due_carts(services: Services) -> int:
    return await process_due_keys(
        services.db, load_queries("commerce")["list_due_carts"], process_cart
    )


def _handle_cart_job(uow: UnitOfWork, job: Job) -> None:
    process_cart(uow, job.subject_id)


CART_QUEUE = Queue("carts", _handle_cart_job, (1, 10, 60))


def enqueue_cart_purchase(uow: UnitOfWork, order: Order) -> None:
    """Enqueue the purchase as a separate job, so that a cart failure cannot block the top-up."""
    is_watched_topup = order.watched and order.operation == "topup"
    if is_watched_topup and (cart := find_open_draft(uow, Cart, order.customer_id)):
        enqueue_job(uow, CART_QUEUE.name, cart.id, "wallet")


def _save_cart(uow: UnitOfWork, customer_id: str, patch: Patch[CartRequest]) -> Cart:
    cart = find_unexpired_draft(uow, Cart, customer_id)
    body = patch.merge_with_values({"auto_purchase": cart and cart.auto_purchase})
    for field, requires_provider in {
        "operation": body.operation == "topup",
        "use_wallet": not body.use_wallet,
        "fund": body.fund,
    }.items():
        if requires_provider:
            raise build_field_error(
                field, "requires a provider payment, but a cart is paid from the wallet"
            )
    enable_settlement_hooks(uow, customer_id)
    choice = body.to_dict()
    quote = price_order(uow, OrderRequest.from_choice(customer_id, choice))
    return save_draft(
        uow, Cart, choice, quote, seen_minor=quote.total_minor, auto_purchase=body.auto_purchase
    )


@route("PUT", "/customers/{customer_id}/cart", "orders", name="put_cart")
async def put_cart(request: Request, customer_id: CustomerId, body: Patch[CartRequest]) -> CartView:
    """Save the customer's cart. Display `seen_minor` to the customer.

    The order's fields are replaced as a whole. Only `auto_purchase` is kept if it is omitted.
    """
    return await request.commit_command(
        lambda uow: CartView.from_row(_save_cart(uow, customer_id, body))
    )


@route("GET", "/customers/{customer_id}/cart", "read", name="get_open_cart")
async def get_open_cart(request: Request, customer_id: CustomerId) -> CartView:
    """Show the customer's open cart."""
    return await request.db.read_snapshot(
        lambda uow: CartView.from_row(require_open_draft(uow, Cart, customer_id))
    )


@route("GET", "/carts/{cart_id}", "read", name="get_cart")
async def get_cart(request: Request, cart_id: Reference) -> CartView:
    """Show a cart."""
    return await request.db.read_snapshot(
        lambda uow: CartView.from_row(refresh_draft(uow, Cart, cart_id))
    )


@route("POST", "/carts/{cart_id}/purchase", "orders", name="purchase_cart")
async def purchase_cart(request: Request, cart_id: Reference, body: PurchaseRequest) -> CartView:
    """Purchase a cart from the wallet now. An already purchased cart is returned unchanged."""
    return await request.commit_command(
        lambda uow: CartView.from_row(purchase_saved_cart(uow, cart_id, body.max_total_minor))
    )


@route("POST", "/carts/{cart_id}/cancel", "orders", name="cancel_cart")
async def cancel_cart(request: Request, cart_id: Reference) -> CartView:
    """Discard an open cart."""
    return await request.commit_command(
        lambda uow: CartView.from_row(cancel_draft(uow, Cart, cart_id))
    )
