"""Operator approval or rejection of a payment that no provider reports, such as a bank transfer."""

from datetime import datetime

from pydantic import Field

from ledgerhook.processor.base.errors import ConflictError
from ledgerhook.processor.infrastructure.api.fields import (
    Body,
    Currency,
    PositiveAmount,
    Reference,
    Text,
    Timestamp,
)
from ledgerhook.processor.infrastructure.api.request import Request
from ledgerhook.processor.infrastructure.api.routing import route
from ledgerhook.processor.infrastructure.db.rows import CustomerRow
from ledgerhook.processor.infrastructure.db.unit_of_work import UnitOfWork
from ledgerhook.processor.money_movement.inbox.update_dispatch import (
    UpdateOrigin,
    apply_provider_update,
)
from ledgerhook.processor.money_movement.payments.models import PaymentSummary
from ledgerhook.processor.money_movement.records.payments import Payment
from ledgerhook.processor.providers.registry import get_adapter
from ledgerhook.processor.providers.updates import PaymentReceived, PaymentUpdate


class ManualDecision(CustomerRow, frozen=True, gc=False):
    table = "manual_decisions"
    key = "payment_id"

    payment_id: str
    customer_id: str
    approved: bool
    key_name: str
    reason: str | None
    created_at: datetime


class ApprovalRequest(Body):
    amount_minor: PositiveAmount = Field(description="The amount actually received.")
    currency: Currency | None = Field(None, description="By default the order's.")
    received_at: Timestamp | None = None
    reason: Text | None = None


class RejectionRequest(Body):
    reason: Text


@route("POST", "/payments/{payment_id}/approve", "operator", name="approve_payment")
async def approve_payment(
    request: Request, payment_id: Reference, body: ApprovalRequest
) -> PaymentSummary:
    """Confirm that a manual payment arrived. It is classified like any other."""
    return await request.commit_command(
        lambda uow: _record_manual_decision(uow, request, payment_id, body)
    )


@route("POST", "/payments/{payment_id}/reject", "operator", name="reject_payment")
async def reject_payment(
    request: Request, payment_id: Reference, body: RejectionRequest
) -> PaymentSummary:
    """Record that a manual payment was not received."""
    return await request.commit_command(
        lambda uow: _record_manual_decision(uow, request, payment_id, body)
    )


def _record_manual_decision(
    uow: UnitOfWork, request: Request, payment_id: str, body: ApprovalRequest | RejectionRequest
) -> PaymentSummary:
    payment = uow.require_row(Payment, payment_id)
    if not get_adapter(uow, payment.provider).capabilities.operator_confirms:
        raise ConflictError("not_a_manual_payment", f"{payment.provider} reports its own payments.")
    if existing_decision := uow.get(ManualDecision, payment.id):
        decision_status = "approved" if existing_decision.approved else "rejected"
        raise ConflictError(
            "already_decided", f"{existing_decision.key_name} has {decision_status} this payment."
        )

    update: PaymentUpdate | PaymentReceived = PaymentUpdate("cancelled", payment_id=payment.id)
    if isinstance(body, ApprovalRequest):
        update = PaymentReceived(
            reference=payment.provider_reference or payment.id,
            amount_minor=body.amount_minor,
            currency=body.currency or payment.currency,
            payment_id=payment.id,
            occurred_at=body.received_at,
        )
    is_approved, key_name = isinstance(update, PaymentReceived), request.caller.name
    uow.add(
        ManualDecision(payment.id, payment.customer_id, is_approved, key_name, body.reason, uow.now)
    )
    apply_provider_update(update, uow, UpdateOrigin(payment.provider, payment.id, uow.now))
    return PaymentSummary.from_row(uow.require_row(Payment, payment.id))
