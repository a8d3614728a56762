"""Routes for withdrawals."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from ledgerhook.processor.infrastructure.api.fields import (
    Body,
    CaseInsensitive,
    Currency,
    CustomerId,
    Page,
    PositiveAmount,
    Reference,
    Text,
)
from ledgerhook.processor.infrastructure.api.pagination import DatedQuery, list_page
from ledgerhook.processor.infrastructure.api.request import Request
from ledgerhook.processor.infrastructure.api.routing import route
from ledgerhook.processor.money_movement.withdrawals.lifecycle import (
    Withdrawal,
    WithdrawalStatus,
    WithdrawalView,
    record_withdrawal_payment,
    record_withdrawal_rejection,
    request_withdrawal,
)


class WithdrawalRequest(Body):
    currency: Currency
    amount_minor: PositiveAmount


class WithdrawalDecision(Body):
    reason: Text | None = Field(None, description="The bank's reference, or why it was rejected.")
    force: bool = Field(
        False,
        description="Pay it despite a suspension, debt, dispute, pause or treasury shortfall.",
    )

    @model_validator(mode="after")
    def _validate_force(self) -> Self:
        if self.force and not self.reason:
            raise ValueError("force requires reason")
        return self


class WithdrawalQuery(DatedQuery):
    customer_id: CustomerId | None = None
    status: Annotated[WithdrawalStatus, CaseInsensitive] | None = None


@route(
    "POST",
    "/customers/{customer_id}/withdrawals",
    "refunds",
    name="create_withdrawal",
    status=201,
    requires_idempotency_key=True,
)
async def create_withdrawal(
    request: Request, customer_id: CustomerId, body: WithdrawalRequest
) -> WithdrawalView:
    """Request a withdrawal of wallet cash for an operator to pay. Excludes promotional credit."""
    withdrawal_arguments = (customer_id, body.currency, body.amount_minor, request.key)
    return await request.commit_command(
        lambda uow: WithdrawalView.from_row(request_withdrawal(uow, *withdrawal_arguments))
    )


@route("POST", "/withdrawals/{withdrawal_id}/pay", "operator", name="pay_withdrawal")
async def pay_withdrawal(
    request: Request, withdrawal_id: Reference, body: WithdrawalDecision
) -> WithdrawalView:
    """Record that a withdrawal was paid from the treasury."""
    return await request.commit_command(
        lambda uow: WithdrawalView.from_row(
            record_withdrawal_payment(uow, withdrawal_id, body.reason, force=body.force)
        )
    )


@route("POST", "/withdrawals/{withdrawal_id}/reject", "operator", name="reject_withdrawal")
async def reject_withdrawal(
    request: Request, withdrawal_id: Reference, body: WithdrawalDecision
) -> WithdrawalView:
    """Reject a withdrawal and credit its amount back to the wallet."""
    return await request.commit_command(
        lambda uow: WithdrawalView.from_row(
            record_withdrawal_rejection(uow, withdrawal_id, body.reason)
        )
    )


@route("GET", "/withdrawals", "read", name="list_withdrawals")
async def list_withdrawals(request: Request, query: WithdrawalQuery) -> Page[WithdrawalView]:
    """List withdrawals."""
    return await list_page(
        request.db, Withdrawal, query, WithdrawalView.build_view, id_prefix="wdr"
    )


@route("GET", "/withdrawals/{withdrawal_id}", "read", name="get_withdrawal")
async def get_withdrawal(request: Request, withdrawal_id: Reference) -> WithdrawalView:
    """Show a withdrawal."""
    return await request.read_view(WithdrawalView, Withdrawal, withdrawal_id)
