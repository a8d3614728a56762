"""Routes for payments."""

from datetime import datetime
from typing import Annotated

from pydantic import Field

from ledgerhook.processor.infrastructure.api.fields import (
    CaseInsensitive,
    CustomerId,
    Name,
    Page,
    Reference,
    View,
)
from ledgerhook.processor.infrastructure.api.pagination import DatedQuery, list_page
from ledgerhook.processor.infrastructure.api.request import Request
from ledgerhook.processor.infrastructure.api.routing import route
from ledgerhook.processor.infrastructure.db.unit_of_work import UnitOfWork
from ledgerhook.processor.money_movement.disputes.rows import DISPUTES_BY_PAYMENT, DisputeView
from ledgerhook.processor.money_movement.payments.checkout import open_checkout, register_payment
from ledgerhook.processor.money_movement.payments.models import PaymentRequest, PaymentSummary
from ledgerhook.processor.money_movement.payments.polls import reconcile_with_provider
from ledgerhook.processor.money_movement.records.orders import Order
from ledgerhook.processor.money_movement.records.payments import (
    EVENTS_BY_PAYMENT,
    Classification,
    Payment,
    PaymentStatus,
)
from ledgerhook.processor.money_movement.refunds.amounts import get_payment_refundable_amount
from ledgerhook.processor.money_movement.refunds.models import RefundView
from ledgerhook.processor.money_movement.refunds.rows import REFUNDS_BY_PAYMENT
from ledgerhook.processor.providers.registry import get_adapter


class PaymentEventView(View):
    type: str
    provider_event_id: str | None
    amount_minor: int | None
    currency: str | None
    created_at: datetime


class CheckoutView(PaymentSummary):
    checkout_url: str | None = Field(description="Where to send the customer.")
    instructions: str | None = Field(description="How to pay, where there is no checkout page.")

    @classmethod
    def _get_extra_fields(cls, uow: UnitOfWork, row: Payment) -> dict[str, object]:
        url = row.checkout_url and uow.cipher.decrypt_value(row.checkout_url, row.id).decode()
        return super()._get_extra_fields(uow, row) | {
            "checkout_url": url,
            "instructions": get_adapter(uow, row.provider).instructions,
        }


class PaymentView(CheckoutView):
    details: dict[str, str] | None = Field(description="Provider-specific fields.")
    refundable_minor: int
    events: list[PaymentEventView]
    refunds: list[RefundView]
    disputes: list[DisputeView]

    @classmethod
    def _get_extra_fields(cls, uow: UnitOfWork, row: Payment) -> dict[str, object]:
        return super()._get_extra_fields(uow, row) | {
            "refundable_minor": get_payment_refundable_amount(
                uow.require_row(Order, row.order_id), row
            ),
            "events": uow.find_rows(EVENTS_BY_PAYMENT, row.id),
            "refunds": uow.find_rows(REFUNDS_BY_PAYMENT, row.id),
            "disputes": DisputeView.build_views(uow, uow.find_rows(DISPUTES_BY_PAYMENT, row.id)),
        }


_EVENT_TYPE_CONDITION = "t.id IN (SELECT payment_id FROM payment_events WHERE type = {})"
"""Rare statuses and classifications are indexed in `payment_events`, not in `payment_intents`."""


class PaymentQuery(DatedQuery):
    customer_id: CustomerId | None = None
    order_id: Reference | None = None
    provider: Name | None = None
    provider_reference: Reference | None = None
    status: Annotated[PaymentStatus, CaseInsensitive] | None = None
    classification: Annotated[Classification, CaseInsensitive] | None = None


@route(
    "POST",
    "/orders/{order_id}/payments",
    "orders",
    name="create_payment",
    status=201,
    requires_idempotency_key=True,
)
async def create_payment(
    request: Request, order_id: Reference, body: PaymentRequest
) -> CheckoutView:
    """Start paying an order's external part, or adopt a payment that your own code made."""
    response = await request.commit_command(
        lambda uow: CheckoutView.build_view(uow, register_payment(uow, order_id, body, request.key))
    )
    if body.provider_reference or body.off_session:
        return response
    await open_checkout(request.services, response.id, body, request.origin)
    return await request.read_view(CheckoutView, Payment, response.id)


@route("GET", "/payments", "read", name="list_payments")
async def list_payments(request: Request, query: PaymentQuery) -> Page[PaymentSummary]:
    """List payments."""
    conditions = {
        name: f"t.{name} = {{}} AND {_EVENT_TYPE_CONDITION}"
        for name in ("status", "classification")
        if getattr(query, name) not in ("pending", "succeeded", "paid")
    }
    return await list_page(
        request.db,
        Payment,
        query,
        PaymentSummary.build_view,
        id_prefix="pay",
        conditions=conditions,
    )


@route("GET", "/payments/{payment_id}", "read", name="get_payment")
async def get_payment(request: Request, payment_id: Reference) -> PaymentView:
    """Show a payment with its history."""
    return await request.read_view(PaymentView, Payment, payment_id)


@route("POST", "/payments/{payment_id}/reconcile", "operator", name="reconcile_payment")
async def reconcile_payment(request: Request, payment_id: Reference) -> PaymentView:
    """Poll the provider for a payment now, and apply any updates that its webhooks missed."""
    await reconcile_with_provider(request.services, payment_id)
    return await request.commit_command(
        lambda uow: PaymentView.build_view(uow, uow.require_row(Payment, payment_id))
    )
