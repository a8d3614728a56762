"""Routes for consents and saved methods. No response contains a provider's token."""

from datetime import datetime

from pydantic import Field

from ledgerhook.processor.infrastructure.api.fields import Body, CustomerId, Name, Page, Text, View
from ledgerhook.processor.infrastructure.api.pagination import PageQuery, list_page
from ledgerhook.processor.infrastructure.api.request import Request
from ledgerhook.processor.infrastructure.api.routing import route
from ledgerhook.processor.infrastructure.db.unit_of_work import UnitOfWork
from ledgerhook.processor.money_movement.payments.methods import (
    Consent,
    SavedMethod,
    record_consent,
)


class ConsentRequest(Body):
    provider: Name
    terms: Text = Field(description="What the customer agreed to, such as a version of your terms.")


class ConsentWithdrawalRequest(Body):
    provider: Name
    reason: Text | None = None


class ConsentView(View):
    id: str
    customer_id: str
    provider: str
    granted: bool = Field(description="False for a withdrawal.")
    terms: str | None
    key_name: str
    created_at: datetime


class SavedMethodView(View):
    id: str
    customer_id: str
    provider: str
    consent_id: str
    payment_id: str = Field(description="The payment that saved it.")
    created_at: datetime


@route(
    "POST",
    "/customers/{customer_id}/consents",
    "orders",
    name="grant_consent",
    status=201,
    requires_idempotency_key=True,
)
async def grant_consent(
    request: Request, customer_id: CustomerId, body: ConsentRequest
) -> ConsentView:
    """Record that a customer agreed to recurring charges through a provider."""
    return await _commit_consent(request, customer_id, body.provider, body.terms)


@route("POST", "/customers/{customer_id}/consents/withdraw", "orders", name="withdraw_consent")
async def withdraw_consent(
    request: Request, customer_id: CustomerId, body: ConsentWithdrawalRequest
) -> ConsentView:
    """Withdraw a customer's consent, delete the saved method and stop unsent charges."""
    return await _commit_consent(request, customer_id, body.provider, None)


async def _commit_consent(
    request: Request, customer_id: str, provider: str, terms: str | None
) -> ConsentView:
    def execute_command(uow: UnitOfWork) -> ConsentView:
        is_granted, key_name = terms is not None, request.caller.name
        consent = record_consent(
            uow, customer_id, provider, granted=is_granted, terms=terms, key_name=key_name
        )
        return ConsentView.from_row(consent)

    return await request.commit_command(execute_command)


@route("GET", "/customers/{customer_id}/consents", "read", name="list_consents")
async def list_consents(
    request: Request, customer_id: CustomerId, query: PageQuery
) -> Page[ConsentView]:
    """List a customer's consents and withdrawals of consent."""
    return await list_page(
        request.db, Consent, query, ConsentView.build_view, customer_id=customer_id
    )


@route("GET", "/customers/{customer_id}/payment-methods", "read", name="list_payment_methods")
async def list_payment_methods(
    request: Request, customer_id: CustomerId, query: PageQuery
) -> Page[SavedMethodView]:
    """List a customer's saved methods: at most one for each provider."""
    build_view = SavedMethodView.build_view
    return await list_page(request.db, SavedMethod, query, build_view, customer_id=customer_id)
