"""Routes for entitlements."""

from datetime import datetime
from typing import Annotated

from ledgerhook.processor.commerce.catalog import Days, get_latest_version
from ledgerhook.processor.commerce.entitlements import changes
from ledgerhook.processor.commerce.entitlements.models import EntitlementView
from ledgerhook.processor.commerce.entitlements.rows import (
    Entitlement,
    EntitlementAction,
    EntitlementChange,
    EntitlementStatus,
)
from ledgerhook.processor.commerce.entitlements.schedule import Span
from ledgerhook.processor.commerce.entitlements.selection import require_period_capacity
from ledgerhook.processor.commerce.terms import Terms
from ledgerhook.processor.infrastructure.api.fields import (
    Body,
    CaseInsensitive,
    CustomerId,
    Name,
    Page,
    Reference,
    Text,
    Timestamp,
    View,
)
from ledgerhook.processor.infrastructure.api.pagination import PageQuery, list_page
from ledgerhook.processor.infrastructure.api.request import Request
from ledgerhook.processor.infrastructure.api.routing import route
from ledgerhook.processor.infrastructure.db.unit_of_work import UnitOfWork


class EntitlementQuery(PageQuery):
    customer_id: CustomerId | None = None
    plan: Name | None = None
    status: Annotated[EntitlementStatus, CaseInsensitive] | None = None
    ends_before: Timestamp | None = None


class ChangeView(View):
    action: EntitlementAction
    plan: str
    ends_at: datetime
    order_id: str | None
    reason: str | None
    created_at: datetime


class EndingRequest(Body):
    reason: Text


class ExtendingRequest(EndingRequest):
    days: Days


@route("GET", "/customers/{customer_id}/entitlements", "read", name="list_customer_entitlements")
async def list_customer_entitlements(
    request: Request, customer_id: CustomerId, query: PageQuery
) -> Page[EntitlementView]:
    """List a customer's subscriptions, including ended ones."""
    build_view = EntitlementView.build_view
    return await list_page(request.db, Entitlement, query, build_view, customer_id=customer_id)


@route("GET", "/entitlements", "read", name="list_entitlements")
async def list_entitlements(request: Request, query: EntitlementQuery) -> Page[EntitlementView]:
    """List subscriptions."""
    conditions = {"ends_before": "t.ends_at < {}"}
    return await list_page(
        request.db, Entitlement, query, EntitlementView.build_view, conditions=conditions
    )


@route("GET", "/entitlements/{entitlement_id}", "read", name="get_entitlement")
async def get_entitlement(request: Request, entitlement_id: Reference) -> EntitlementView:
    """Show the current state of a subscription."""
    return await request.read_view(EntitlementView, Entitlement, entitlement_id)


@route("GET", "/entitlements/{entitlement_id}/history", "read", name="list_entitlement_history")
async def list_entitlement_history(
    request: Request, entitlement_id: Reference, query: PageQuery
) -> Page[ChangeView]:
    """List every change to a subscription, newest first."""
    await request.db.read_snapshot(lambda uow: uow.require_row(Entitlement, entitlement_id))
    build_view = ChangeView.build_view
    return await list_page(
        request.db, EntitlementChange, query, build_view, entitlement_id=entitlement_id
    )


@route(
    "POST",
    "/entitlements/{entitlement_id}/extend",
    "operator",
    name="extend_entitlement",
    requires_idempotency_key=True,
)
async def extend_entitlement(
    request: Request, entitlement_id: Reference, body: ExtendingRequest
) -> EntitlementView:
    """Add days to a subscription, free of charge."""

    def execute_command(uow: UnitOfWork) -> EntitlementView:
        entitlement = uow.require_row(Entitlement, entitlement_id)
        plan = get_latest_version(uow, "plan", entitlement.plan)
        require_period_capacity(uow, entitlement, plan)
        period = Span.from_terms(Terms.from_plan(plan, body.days), "operator", uow.now)
        return EntitlementView.build_view(
            uow, changes.append_period(uow, entitlement, period, body.reason)
        )

    return await request.commit_command(execute_command)


@route("POST", "/entitlements/{entitlement_id}/end", "operator", name="end_entitlement")
async def end_entitlement(
    request: Request, entitlement_id: Reference, body: EndingRequest
) -> EntitlementView:
    """End a subscription now, and stop its renewal. Nothing is refunded."""

    def execute_command(uow: UnitOfWork) -> EntitlementView:
        entitlement = uow.require_row(Entitlement, entitlement_id)
        if entitlement.status == "active":
            entitlement = changes.revise_entitlement(
                uow, entitlement, "ended", [], reason=body.reason
            )
        changes.entitlement_truncated(uow, entitlement)
        return EntitlementView.build_view(uow, entitlement)

    return await request.commit_command(execute_command)
