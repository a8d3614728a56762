"""Checkout sessions: one order draft per customer, shared across channels."""

from datetime import datetime, timedelta
from typing import Any, Literal

from pydantic import Field

from ledgerhook.processor.commerce.order_drafts import (
    OrderDraft,
    cancel_draft,
    close_draft,
    find_unexpired_draft,
    refresh_draft,
    reprice_draft,
    require_open_draft,
    save_draft,
)
from ledgerhook.processor.commerce.quotes import QuoteView
from ledgerhook.processor.infrastructure.api.fields import (
    Amount,
    Body,
    CustomerId,
    Name,
    Reference,
    View,
)
from ledgerhook.processor.infrastructure.api.partial_updates import Patch
from ledgerhook.processor.infrastructure.api.request import Request
from ledgerhook.processor.infrastructure.api.routing import route
from ledgerhook.processor.infrastructure.db.unit_of_work import UnitOfWork
from ledgerhook.processor.infrastructure.maintenance_tasks import (
    define_maintenance_task,
    process_due_keys,
)
from ledgerhook.processor.infrastructure.outbox.events import EventGroup
from ledgerhook.processor.infrastructure.services import Services
from ledgerhook.processor.money_movement.orders.lifecycle import create_order, price_order
from ledgerhook.processor.money_movement.orders.models import Choice, OrderRequest
from ledgerhook.processor.money_movement.records.orders import Order
from ledgerhook.processor.money_movement.routes.orders import OrderView
from ledgerhook.sql import load_queries

SessionStatus = Literal["open", "confirmed", "cancelled", "expired"]


class CheckoutSession(OrderDraft, frozen=True, gc=False):
    table = "checkout_sessions"
    resource_name = "checkout_session"
    id_prefix = "cks"
    lifetime = timedelta(days=1)
    updatable_columns = OrderDraft.updatable_columns | {"channel", "quote"}

    channel: str
    quote: dict[str, Any]


class CheckoutSessionRequest(Choice):
    channel: Name = Field("web", description="The sales channel, such as `web` or `chat`.")


class ConfirmationRequest(Body):
    max_total_minor: Amount | None = Field(
        None, description="The total that the customer saw; by default the session's quote."
    )


class CheckoutSessionView(View):
    id: str
    customer_id: str
    status: SessionStatus
    channel: str = Field(description="The channel of the last update.")
    choice: dict[str, Any]
    quote: QuoteView = Field(description="As of the last change.")
    order_id: str | None
    expires_at: datetime


CHECKOUT_SESSION_EVENTS = EventGroup(
    CheckoutSessionView,
    "checkout_session.confirmed",
    "checkout_session.cancelled",
    "checkout_session.expired",
)


def _refresh_session(uow: UnitOfWork, session_id: str) -> CheckoutSession:
    return refresh_draft(uow, CheckoutSession, session_id)


@define_maintenance_task(name="expire_checkout_sessions")
async def expire_checkout_sessions(services: Services) -> int:
    return await process_due_keys(
        services.db, load_queries("commerce")["list_expired_checkout_sessions"], _refresh_session
    )


def confirm_session(uow: UnitOfWork, session_id: str, agreed_minor: int | None = None) -> Order:
    session = _refresh_session(uow, session_id)
    if session.order_id:
        return uow.require_row(Order, session.order_id)
    quoted_minor = session.quote["total_minor"]
    request, _ = reprice_draft(uow, session, quoted_minor if agreed_minor is None else agreed_minor)
    order = create_order(uow, request, f"checkout:{session.id}")
    close_draft(uow, session, "confirmed", order_id=order.id)
    return order


@route("PUT", "/customers/{customer_id}/checkout-session", "orders", name="put_checkout_session")
async def put_checkout_session(
    request: Request, customer_id: CustomerId, body: Patch[CheckoutSessionRequest]
) -> CheckoutSessionView:
    """Open the customer's checkout session, or change the choice in the open one.

    The order's fields are replaced as a whole. Only `channel` is kept if it is omitted.
    """

    def execute_command(uow: UnitOfWork) -> CheckoutSessionView:
        session = find_unexpired_draft(uow, CheckoutSession, customer_id)
        fields = body.merge_with_values({"channel": session and session.channel})
        choice = fields.to_dict()
        order = price_order(uow, OrderRequest.from_choice(customer_id, choice))
        quote = QuoteView.from_row(order).model_dump()
        session = save_draft(
            uow, CheckoutSession, choice, order, channel=fields.channel, quote=quote
        )
        return CheckoutSessionView.from_row(session)

    return await request.commit_command(execute_command)


@route("GET", "/customers/{customer_id}/checkout-session", "read", name="get_open_checkout_session")
async def get_open_checkout_session(
    request: Request, customer_id: CustomerId
) -> CheckoutSessionView:
    """Show the customer's open checkout session, for example to resume it in another channel."""
    return await request.db.read_snapshot(
        lambda uow: CheckoutSessionView.from_row(
            require_open_draft(uow, CheckoutSession, customer_id)
        )
    )


@route("GET", "/checkout-sessions/{session_id}", "read", name="get_checkout_session")
async def get_checkout_session(request: Request, session_id: Reference) -> CheckoutSessionView:
    """Show a checkout session."""
    return await request.db.read_snapshot(
        lambda uow: CheckoutSessionView.from_row(_refresh_session(uow, session_id))
    )


@route("POST", "/checkout-sessions/{session_id}/confirm", "orders", name="confirm_checkout_session")
async def confirm_checkout_session(
    request: Request, session_id: Reference, body: ConfirmationRequest
) -> OrderView:
    """Create the order for the session. A repeated request returns the same order."""
    return await request.commit_command(
        lambda uow: OrderView.build_view(
            uow, confirm_session(uow, session_id, body.max_total_minor)
        )
    )


@route("POST", "/checkout-sessions/{session_id}/cancel", "orders", name="cancel_checkout_session")
async def cancel_checkout_session(request: Request, session_id: Reference) -> CheckoutSessionView:
    """Discard an open checkout session."""
    return await request.commit_command(
        lambda uow: CheckoutSessionView.from_row(cancel_draft(uow, CheckoutSession, session_id))
    )
