"""Code issuance: gifts that customers purchase, and batches that operators issue."""

from typing import Annotated

from pydantic import Field

from ledgerhook.processor.base.errors import ConflictError, NotFoundError
from ledgerhook.processor.base.ids import generate_id
from ledgerhook.processor.commerce.catalog import Days, get_latest_version, require_version_on_sale
from ledgerhook.processor.commerce.codes.rows import (
    CODE_BY_ORDER,
    CODES_BY_BATCH,
    AccessCode,
    AccessCodeView,
    CodeStatus,
    close_code,
    generate_code,
    hash_code,
    require_unclaimed_code,
)
from ledgerhook.processor.commerce.entitlements.funding import is_fully_reversed
from ledgerhook.processor.commerce.entitlements.reversals import sync_funded_time
from ledgerhook.processor.commerce.terms import Terms
from ledgerhook.processor.infrastructure.api.fields import (
    Body,
    CaseInsensitive,
    Name,
    Page,
    Reference,
    Text,
    Timestamp,
    View,
)
from ledgerhook.processor.infrastructure.api.pagination import PageQuery, list_page
from ledgerhook.processor.infrastructure.api.request import Request, build_field_error
from ledgerhook.processor.infrastructure.api.routing import route
from ledgerhook.processor.infrastructure.db.unit_of_work import UnitOfWork
from ledgerhook.processor.infrastructure.outbox.events import emit_event
from ledgerhook.processor.money_movement.orders.models import OrderRequest
from ledgerhook.processor.money_movement.orders.operations import Operation, Price
from ledgerhook.processor.money_movement.records.orders import Order


class Gift(Operation):
    name = "gift"
    accepted_fields = ("plan",)

    def calculate_price(self, uow: UnitOfWork, request: OrderRequest) -> Price:
        plan = require_version_on_sale(uow, "plan", request.plan)
        terms = Terms.from_plan(plan).to_dict()
        return Price(plan.get_price(request.currency), request.discount_minor, terms)

    def grant_purchase(self, uow: UnitOfWork, order: Order) -> None:
        terms, origin_fields = Terms.from_order(order), (None, order.id, order.customer_id)
        uow.add(
            AccessCode(uow.generate_id("cod"), terms.plan, terms.to_dict(), uow.now, *origin_fields)
        )

    def sync_purchase(self, uow: UnitOfWork, order: Order) -> None:
        (code,) = uow.find_rows(CODE_BY_ORDER, order.id)
        if code.redeemed_by:
            sync_funded_time(uow, order, code.redeemed_by)
        elif is_fully_reversed(order):
            _revoke_unclaimed_codes(uow, [code])
        elif code.status == "revoked":
            emit_event(uow, "access_code.restored", code.id, uow.update(code, status="unclaimed"))


def _revoke_unclaimed_codes(uow: UnitOfWork, codes: list[AccessCode]) -> int:
    return len([close_code(uow, code, "revoked") for code in codes if code.status == "unclaimed"])


class IssuedCode(View):
    id: str
    code: str = Field(description="Returned only in this response.")


class BatchRequest(Body):
    plan: Name
    count: Annotated[int, Field(strict=True, ge=1, le=1000)] = 1
    days: Days | None = Field(None, description="By default the plan's period.")
    expires_at: Timestamp | None = None
    reason: Text


class BatchView(View):
    id: str
    codes: list[IssuedCode]


class RevocationRequest(Body):
    reason: Text


class RevocationView(View):
    id: str
    revoked: int


class AccessCodeQuery(PageQuery):
    batch_id: Reference | None = None
    order_id: Reference | None = None
    status: Annotated[CodeStatus, CaseInsensitive] | None = None


@route(
    "POST",
    "/orders/{order_id}/gift-code",
    "orders",
    name="create_gift_code",
    status=201,
    requires_idempotency_key=True,
)
async def create_gift_code(request: Request, order_id: Reference) -> IssuedCode:
    """Generate the code of a paid gift. A new idempotency key replaces the previous code."""

    def execute_command(uow: UnitOfWork) -> IssuedCode:
        order = uow.require_row(Order, order_id)
        gift = uow.find_row(CODE_BY_ORDER, order_id)
        if gift is None:
            detail = f"This is a {order.state} {order.operation} order, not a paid gift."
            raise ConflictError("not_a_paid_gift", detail)
        require_unclaimed_code(uow, gift)
        code = generate_code()
        uow.update(gift, code_hash=hash_code(code))
        return IssuedCode(id=gift.id, code=code)

    return await request.commit_command(execute_command)


@route(
    "POST",
    "/access-code-batches",
    "operator",
    name="issue_access_codes",
    status=201,
    requires_idempotency_key=True,
)
async def issue_access_codes(request: Request, body: BatchRequest) -> BatchView:
    """Issue codes, each redeemable for one period of a plan."""
    batch_id = generate_id("bat")

    def execute_command(uow: UnitOfWork) -> BatchView:
        terms = Terms.from_plan(get_latest_version(uow, "plan", body.plan), body.days).to_dict()
        if body.expires_at and body.expires_at <= uow.now:
            raise build_field_error("expires_at", "must be in the future")
        issued_codes = [
            IssuedCode(id=uow.generate_id("cod"), code=generate_code()) for _ in range(body.count)
        ]
        for issued_code in issued_codes:
            origin_fields = hash_code(issued_code.code), None, None, batch_id
            uow.add(
                AccessCode(
                    issued_code.id, body.plan, terms, uow.now, *origin_fields, body.expires_at
                )
            )
        return BatchView(id=batch_id, codes=issued_codes)

    return await request.commit_command(execute_command)


@route("POST", "/access-code-batches/{batch_id}/revoke", "operator", name="revoke_access_codes")
async def revoke_access_codes(
    request: Request, batch_id: Reference, body: RevocationRequest
) -> RevocationView:
    """Revoke the unredeemed codes of a batch."""

    def execute_command(uow: UnitOfWork) -> RevocationView:
        if not (codes := uow.find_rows(CODES_BY_BATCH, batch_id)):
            raise NotFoundError("batch", batch_id)
        return RevocationView(id=batch_id, revoked=_revoke_unclaimed_codes(uow, codes))

    return await request.commit_command(execute_command)


@route("GET", "/access-codes", "read", name="list_access_codes")
async def list_access_codes(request: Request, query: AccessCodeQuery) -> Page[AccessCodeView]:
    """List gifts and access codes, without the codes themselves."""
    return await list_page(request.db, AccessCode, query, AccessCodeView.build_view)
