"""Promotion codes. A redemption is an order that has the code and was not closed unpaid."""

from datetime import datetime
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from ledgerhook.processor.base.errors import ConflictError
from ledgerhook.processor.commerce.catalog import Count, Names, require_plans
from ledgerhook.processor.infrastructure.api.fields import (
    Body,
    CaseInsensitive,
    Currency,
    Page,
    PositiveAmount,
    Timestamp,
    View,
)
from ledgerhook.processor.infrastructure.api.pagination import PageQuery, list_page
from ledgerhook.processor.infrastructure.api.partial_updates import Patch
from ledgerhook.processor.infrastructure.api.request import Request
from ledgerhook.processor.infrastructure.api.routing import route
from ledgerhook.processor.infrastructure.db.loaders import SumQuery, get_lock_name_for_customer_key
from ledgerhook.processor.infrastructure.db.rows import Row
from ledgerhook.processor.infrastructure.db.unit_of_work import UnitOfWork
from ledgerhook.processor.money_movement.orders.models import OrderRequest, PromoCode
from ledgerhook.processor.money_movement.orders.operations import Price
from ledgerhook.processor.money_movement.records.orders import Order
from ledgerhook.sql import load_queries

PromotionScope = Literal["all", "plans", "goods"]
MAX_BASIS_POINTS = 10_000


class PromotionRequest(Body):
    percent_bps: Annotated[int, Field(strict=True, ge=1, le=MAX_BASIS_POINTS)] | None = Field(
        None, description="In hundredths of a percent: 1500 is 15%."
    )
    amount_minor: PositiveAmount | None = None
    currency: Currency | None = Field(None, description="Other currencies are rejected.")
    max_redemptions: Annotated[int, Field(strict=True, ge=0, le=10**9)] | None = None
    max_per_customer: Count | None = None
    starts_at: Timestamp | None = None
    ends_at: Timestamp | None = None
    scope: Annotated[PromotionScope, CaseInsensitive] = "all"
    plans: Names | None = Field(None, description="Narrows the scope to periods of these plans.")
    active: bool = True

    @model_validator(mode="after")
    def _validate_fields(self) -> Self:
        if (self.percent_bps is None) == (self.amount_minor is None):
            raise ValueError("exactly one of percent_bps and amount_minor is required")
        if self.amount_minor and not self.currency:
            raise ValueError("amount_minor requires currency")
        if self.starts_at and self.ends_at and self.ends_at <= self.starts_at:
            raise ValueError("ends_at must be after starts_at")
        if self.plans and self.scope == "goods":
            raise ValueError("plans cannot be set when scope is 'goods'")
        return self


class Promotion(Row, frozen=True, gc=False):
    table = "promotions"
    resource_name = "promo"
    key = "code"
    updatable_columns = frozenset(PromotionRequest.model_fields)

    code: str
    percent_bps: int | None
    amount_minor: int | None
    currency: str | None
    max_redemptions: int | None
    max_per_customer: int | None
    starts_at: datetime | None
    ends_at: datetime | None
    scope: PromotionScope
    plans: list[str] | None
    active: bool

    def is_applicable(self, request: OrderRequest, price: Price) -> bool:
        plan = price.terms["plan"] if price.terms and not request.addon else None
        if request.operation == "trial" or self.currency not in (None, request.currency):
            return False
        if self.plans:
            return plan in self.plans
        return {"all": True, "plans": bool(plan), "goods": request.operation == "goods"}[self.scope]

    def calculate_discount(self, total_minor: int) -> int:
        if self.percent_bps:
            return total_minor * self.percent_bps // MAX_BASIS_POINTS
        return min(total_minor, self.amount_minor or 0)


def _get_promotion_lock_name(code: str) -> str:
    return "promotion:" + code


def _get_redemption_term(order: Order) -> tuple[Any, int] | None:
    is_redemption = order.promo_code and order.state not in ("cancelled", "expired")
    return (order.promo_code, 1) if is_redemption else None


def _get_customer_redemption_term(order: Order) -> tuple[Any, int] | None:
    return ((order.customer_id, order.promo_code), 1) if _get_redemption_term(order) else None


_REDEMPTION_COUNT = SumQuery(
    load_queries("commerce")["count_promotion_uses"],
    {Order: _get_redemption_term},
    _get_promotion_lock_name,
)
_CUSTOMER_REDEMPTION_COUNT = SumQuery(
    load_queries("commerce")["count_promotion_uses_by_customer"],
    {Order: _get_customer_redemption_term},
    get_lock_name_for_customer_key,
)


def _require_available_redemption(uow: UnitOfWork, promotion: Promotion, customer_id: str) -> None:
    """Raise `ConflictError` if `promotion` has reached a redemption limit.

    The promotion is locked only if it has `max_redemptions`, so other promotions never serialize
    the orders of different customers.
    """
    code, customer_limit, total_limit = (
        promotion.code,
        promotion.max_per_customer,
        promotion.max_redemptions,
    )
    if (
        customer_limit is not None
        and uow.get_sum(_CUSTOMER_REDEMPTION_COUNT, (customer_id, code)) >= customer_limit
    ):
        raise ConflictError(
            "promo_already_used", f"The customer has used {code} as often as allowed."
        )
    if total_limit is not None and uow.get_sum(_REDEMPTION_COUNT, code) >= total_limit:
        raise ConflictError("promo_exhausted", f"{code} has no uses left.")


def apply_promotion(uow: UnitOfWork, request: OrderRequest, price: Price) -> None:
    if (code := request.promo_code) is None:
        return
    promotion = uow.require_row(Promotion, code)
    if not promotion.active:
        raise ConflictError("promo_inactive", f"{code} is inactive.")
    if promotion.starts_at and uow.now < promotion.starts_at:
        raise ConflictError("promo_not_started", f"{code} cannot be used yet.")
    if promotion.ends_at and promotion.ends_at <= uow.now:
        raise ConflictError("promo_expired", f"{code} has expired.")
    if not promotion.is_applicable(request, price):
        raise ConflictError("promo_not_applicable", f"{code} is for another product or currency.")
    _require_available_redemption(uow, promotion, request.customer_id)
    price.discount_minor += promotion.calculate_discount(
        price.subtotal_minor - price.discount_minor
    )


def require_promotion_redemption(uow: UnitOfWork, order: Order) -> None:
    if order.promo_code:
        _require_available_redemption(
            uow, uow.require_row(Promotion, order.promo_code), order.customer_id
        )


class PromotionView(View):
    code: str
    percent_bps: int | None
    amount_minor: int | None
    currency: str | None
    max_redemptions: int | None
    max_per_customer: int | None
    redemptions: int = Field(description="Paid orders, and unpaid ones that are still open.")
    starts_at: datetime | None
    ends_at: datetime | None
    scope: PromotionScope
    plans: list[str] | None
    active: bool

    @classmethod
    def build_view(cls, uow: UnitOfWork, row: Promotion) -> Self:
        return cls.from_row(row, redemptions=uow.get_sum(_REDEMPTION_COUNT, row.code))


@route("PUT", "/promotions/{code}", "admin", name="put_promotion")
async def put_promotion(
    request: Request, code: PromoCode, body: Patch[PromotionRequest]
) -> PromotionView:
    """Create a promotion or change its conditions. Existing redemptions still count."""

    def execute_command(uow: UnitOfWork) -> PromotionView:
        uow.acquire_lock(_get_promotion_lock_name(code))
        # A discount in the request replaces the stored one, of either type.
        discount_fields = ("percent_bps", "amount_minor")
        has_new_discount = any(map(body.get_changes().get, discount_fields))
        conditions = body.merge_with_row(
            uow.get(Promotion, code), **dict.fromkeys(discount_fields if has_new_discount else ())
        )
        require_plans(uow, conditions.plans or [])
        promotion = uow.upsert_row(Promotion(code, **conditions.model_dump()))
        return PromotionView.build_view(uow, promotion)

    return await request.commit_command(execute_command)


@route("GET", "/promotions", "read", name="list_promotions")
async def list_promotions(request: Request, query: PageQuery) -> Page[PromotionView]:
    """List promotions."""
    return await list_page(request.db, Promotion, query, PromotionView.build_view)


@route("GET", "/promotions/{code}", "read", name="get_promotion")
async def get_promotion(request: Request, code: PromoCode) -> PromotionView:
    """Show a promotion and its redemption count."""
    return await request.read_view(PromotionView, Promotion, code)
