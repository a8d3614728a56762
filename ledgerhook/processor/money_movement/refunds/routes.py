"""Routes for refunds."""

from typing import Annotated

from pydantic import Field

from ledgerhook.processor.base.currencies import MAX_AMOUNT_MINOR
from ledgerhook.processor.infrastructure.api.fields import (
    Body,
    CaseInsensitive,
    CustomerId,
    Page,
    Reference,
    Text,
)
from ledgerhook.processor.infrastructure.api.pagination import DatedQuery, list_page
from ledgerhook.processor.infrastructure.api.request import Request
from ledgerhook.processor.infrastructure.api.routing import route
from ledgerhook.processor.infrastructure.db.unit_of_work import UnitOfWork
from ledgerhook.processor.money_movement.orders.models import Metadata
from ledgerhook.processor.money_movement.records.orders import Order
from ledgerhook.processor.money_movement.records.payments import Payment
from ledgerhook.processor.money_movement.refunds import (
    cancellation,
    creation,
    order_refunds,
    retries,
)
from ledgerhook.processor.money_movement.refunds.models import RefundView
from ledgerhook.processor.money_movement.refunds.outcomes import resolve_refund_manually
from ledgerhook.processor.money_movement.refunds.rows import Destination, Refund, RefundState


class RefundRequest(Body):
    reason: Text
    amount_minor: Annotated[int, Field(strict=True, le=MAX_AMOUNT_MINOR)] | None = Field(
        None, description="More than zero. By default, the whole refundable amount."
    )
    destination: Annotated[Destination, CaseInsensitive] = Field(
        "provider", description="The destination of the externally paid part."
    )
    metadata: Metadata = Field({})


class VerdictRequest(Body):
    reason: Text = Field(description="The evidence, such as the bank's reference.")


class ReasonRequest(Body):
    reason: Text


class RefundQuery(DatedQuery):
    customer_id: CustomerId | None = None
    order_id: Reference | None = None
    payment_id: Reference | None = None
    provider_reference: Reference | None = None
    status: Annotated[RefundState, CaseInsensitive] | None = None


def _reload_refund(uow: UnitOfWork, response: RefundView) -> RefundView:
    return RefundView.from_row(uow.require_row(Refund, response.id))


def _reload_order_refunds(uow: UnitOfWork, response: Page[RefundView]) -> Page[RefundView]:
    return _build_refund_page(uow.get_rows(Refund, (refund.id for refund in response.data)))


def _build_refund_page(refunds: list[Refund]) -> Page[RefundView]:
    return Page[RefundView](data=[RefundView.from_row(refund) for refund in refunds])


@route(
    "POST",
    "/payments/{payment_id}/refunds",
    "refunds",
    name="refund_payment",
    status=202,
    requires_idempotency_key=True,
)
async def refund_payment(
    request: Request, payment_id: Reference, body: RefundRequest
) -> RefundView:
    """Refund a payment, in full or in part. The amount is reserved, and a worker sends it."""

    def execute_command(uow: UnitOfWork) -> RefundView:
        payment = uow.require_row(Payment, payment_id)
        refund_arguments = (body.amount_minor, body.reason, request.key, body.destination)
        return RefundView.from_row(
            creation.refund_payment(
                uow,
                payment,
                *refund_arguments,
                f"payment:{request.caller_key}",
                metadata=body.metadata,
            )
        )

    return await request.commit_command(execute_command, refresh_response=_reload_refund)


@route(
    "POST",
    "/orders/{order_id}/refunds",
    "refunds",
    name="refund_order",
    status=202,
    requires_idempotency_key=True,
)
async def refund_order(
    request: Request, order_id: Reference, body: RefundRequest
) -> Page[RefundView]:
    """Refund an order, each part to its source: first the provider's, then the wallet's."""

    def execute_command(uow: UnitOfWork) -> Page[RefundView]:
        refund_arguments = (body.amount_minor, body.reason, request.key, body.destination)
        refunds = order_refunds.refund_order(
            uow,
            uow.require_row(Order, order_id),
            *refund_arguments,
            f"order:{request.caller_key}",
            metadata=body.metadata,
        )
        return _build_refund_page(refunds)

    return await request.commit_command(execute_command, refresh_response=_reload_order_refunds)


@route("GET", "/refunds", "read", name="list_refunds")
async def list_refunds(request: Request, query: RefundQuery) -> Page[RefundView]:
    """List refunds."""
    return await list_page(request.db, Refund, query, RefundView.build_view, id_prefix="ref")


@route("GET", "/refunds/{refund_id}", "read", name="get_refund")
async def get_refund(request: Request, refund_id: Reference) -> RefundView:
    """Show a refund."""
    return await request.read_view(RefundView, Refund, refund_id)


@route("POST", "/refunds/{refund_id}/cancel", "refunds", name="cancel_refund")
async def cancel_refund(request: Request, refund_id: Reference, body: ReasonRequest) -> RefundView:
    """Cancel a refund that the provider has not executed, which releases its amount."""

    def execute_command(uow: UnitOfWork) -> RefundView:
        refund, is_operator = (
            uow.require_row(Refund, refund_id),
            request.caller.has_scope("operator"),
        )
        return RefundView.from_row(
            cancellation.cancel_refund(uow, refund, body.reason, is_operator=is_operator)
        )

    return await request.commit_command(execute_command)


@route("POST", "/refunds/{refund_id}/retry", "refunds", name="retry_refund", status=202)
async def retry_refund(request: Request, refund_id: Reference, body: ReasonRequest) -> RefundView:
    """Retry a failed refund, once. The response is the refund that replaces it."""

    def execute_command(uow: UnitOfWork) -> RefundView:
        refund, is_operator = (
            uow.require_row(Refund, refund_id),
            request.caller.has_scope("operator"),
        )
        return RefundView.from_row(retries.retry_refund(uow, refund, is_operator=is_operator))

    return await request.commit_command(execute_command, refresh_response=_reload_refund)


@route("POST", "/refunds/{refund_id}/confirm", "operator", name="confirm_refund")
async def confirm_refund(
    request: Request, refund_id: Reference, body: VerdictRequest
) -> RefundView:
    """Record that a manual or unresolved refund was paid."""
    return await request.commit_command(
        lambda uow: RefundView.from_row(
            resolve_refund_manually(uow, refund_id, body.reason, succeeded=True)
        )
    )


@route("POST", "/refunds/{refund_id}/fail", "operator", name="fail_refund")
async def fail_refund(request: Request, refund_id: Reference, body: VerdictRequest) -> RefundView:
    """Record that a manual or unresolved refund was not paid, which releases its amount."""
    return await request.commit_command(
        lambda uow: RefundView.from_row(
            resolve_refund_manually(uow, refund_id, body.reason, succeeded=False)
        )
    )
