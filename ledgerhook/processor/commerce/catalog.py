"""Plans and add-ons. A change adds a version; an order keeps the version that it was priced at."""

from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import Field

from ledgerhook.processor.base.errors import ConflictError, NotFoundError
from ledgerhook.processor.commerce.proration import Proration
from ledgerhook.processor.infrastructure.api.fields import (
    Amount,
    Body,
    CaseInsensitive,
    Currency,
    Name,
    Page,
    Text,
    View,
)
from ledgerhook.processor.infrastructure.api.pagination import PageQuery, list_page
from ledgerhook.processor.infrastructure.api.partial_updates import Patch
from ledgerhook.processor.infrastructure.api.request import Request, build_field_error
from ledgerhook.processor.infrastructure.api.routing import route
from ledgerhook.processor.infrastructure.db.loaders import Index
from ledgerhook.processor.infrastructure.db.rows import Row
from ledgerhook.processor.infrastructure.db.unit_of_work import UnitOfWork

CatalogItemType = Literal["plan", "addon"]
Limits = dict[str, int | None]
Days = Annotated[int, Field(strict=True, ge=1, le=36_500)]
Count = Annotated[int, Field(strict=True, ge=1, le=10**9)]
Names = Annotated[list[Name], Field(min_length=1, max_length=200)]


class CatalogVersion(Row, frozen=True, gc=False):
    table = "catalog_versions"

    id: str
    kind: CatalogItemType
    code: str
    version: int
    created_at: datetime
    name: str | None
    prices: dict[str, int]
    period_days: int
    limits: dict[str, int | None]
    on_sale: bool
    trial_days: int | None = None
    max_per_customer: int | None = None
    proration: Proration | None = None
    plans: list[str] | None = None

    def get_price(self, currency: str) -> int:
        if currency not in self.prices:
            message = f"{self.code} is sold in {', '.join(sorted(self.prices))}, not in {currency}"
            raise build_field_error("currency", message, "currency_not_offered")
        return self.prices[currency]


_LATEST_VERSION_CONDITION = (
    "t.version = (SELECT max(version) FROM catalog_versions WHERE (kind, code) = (t.kind, t.code))"
)
_LATEST_VERSION_INDEX = Index(
    CatalogVersion, "kind", "code", where=_LATEST_VERSION_CONDITION, unique="one_row_per_version"
)


def build_version_id(kind: CatalogItemType, code: str, version: int) -> str:
    return f"{kind}:{code}:{version:06}"


def get_latest_version(uow: UnitOfWork, kind: CatalogItemType, code: str) -> CatalogVersion:
    if not (versions := uow.find_rows(_LATEST_VERSION_INDEX, (kind, code))):
        raise NotFoundError(kind, code)
    return versions[-1]


def require_plans(uow: UnitOfWork, codes: list[str]) -> None:
    uow.map_items(lambda code: get_latest_version(uow, "plan", code), codes)


def require_version_on_sale(
    uow: UnitOfWork, kind: CatalogItemType, code: str | None
) -> CatalogVersion:
    if code is None:
        raise build_field_error(kind, "is required for this operation")
    version = get_latest_version(uow, kind, code)
    if not version.on_sale:
        raise ConflictError(f"{kind}_not_on_sale", f"{code} is no longer on sale.")
    return version


class _ItemRequest(Body):
    name: Text | None = None
    prices: Annotated[dict[Currency, Amount], Field(min_length=1)] = Field(
        description="Minor units by currency, for one period."
    )
    period_days: Days
    limits: Annotated[dict[Name, Amount | None], Field(max_length=50)] = Field(
        {}, description="Named limits; null is unlimited."
    )
    on_sale: bool = True


class PlanRequest(_ItemRequest):
    trial_days: Days | None = None
    max_per_customer: Count | None = Field(None, description="Maximum concurrent subscriptions.")


class AddonRequest(_ItemRequest):
    proration: Annotated[Proration, CaseInsensitive] = "none"
    plans: Names | None = Field(None, description="The plans that it can be added to; null is all.")


class _ItemView(View):
    code: str
    version: int
    name: str | None
    prices: dict[str, int]
    period_days: int
    limits: Limits
    on_sale: bool
    created_at: datetime


class PlanView(_ItemView):
    trial_days: int | None
    max_per_customer: int | None


class AddonView(_ItemView):
    proration: Proration
    plans: list[str] | None


def _publish_version(
    uow: UnitOfWork, kind: CatalogItemType, code: str, patch: Patch[Any]
) -> CatalogVersion:
    uow.acquire_lock(f"catalog:{kind}:{code}")
    versions = uow.find_rows(_LATEST_VERSION_INDEX, (kind, code))
    fields = patch.merge_with_row(versions[-1] if versions else None).model_dump()
    require_plans(uow, fields.get("plans") or [])
    if versions and all(getattr(versions[-1], name) == fields[name] for name in fields):
        return versions[-1]
    version_number = versions[-1].version + 1 if versions else 1
    return uow.add(
        CatalogVersion(
            build_version_id(kind, code, version_number),
            kind,
            code,
            version_number,
            uow.now,
            **fields,
        )
    )


def _build_list_filters(kind: CatalogItemType) -> dict[str, Any]:
    return {
        "item_type": kind,
        "conditions": {"item_type": f"t.kind = {{}} AND {_LATEST_VERSION_CONDITION}"},
    }


@route("PUT", "/plans/{code}", "admin", name="put_plan")
async def put_plan(request: Request, code: Name, body: Patch[PlanRequest]) -> PlanView:
    """Create a plan, or publish its next version if anything differs."""
    return await request.commit_command(
        lambda uow: PlanView.from_row(_publish_version(uow, "plan", code, body))
    )


@route("GET", "/plans", "read", name="list_plans")
async def list_plans(request: Request, query: PageQuery) -> Page[PlanView]:
    """List the latest version of each plan."""
    return await list_page(
        request.db, CatalogVersion, query, PlanView.build_view, **_build_list_filters("plan")
    )


@route("GET", "/plans/{code}", "read", name="get_plan")
async def get_plan(request: Request, code: Name) -> PlanView:
    """Show a plan's latest version."""
    return await request.db.read_snapshot(
        lambda uow: PlanView.from_row(get_latest_version(uow, "plan", code))
    )


@route("GET", "/plans/{code}/versions", "read", name="list_plan_versions")
async def list_plan_versions(request: Request, code: Name, query: PageQuery) -> Page[PlanView]:
    """List a plan's versions, newest first."""
    conditions = {"code": "t.kind = 'plan' AND t.code = {}"}
    return await list_page(
        request.db, CatalogVersion, query, PlanView.build_view, conditions=conditions, code=code
    )


@route("PUT", "/addons/{code}", "admin", name="put_addon")
async def put_addon(request: Request, code: Name, body: Patch[AddonRequest]) -> AddonView:
    """Create an add-on, or publish its next version if anything differs."""
    return await request.commit_command(
        lambda uow: AddonView.from_row(_publish_version(uow, "addon", code, body))
    )


@route("GET", "/addons", "read", name="list_addons")
async def list_addons(request: Request, query: PageQuery) -> Page[AddonView]:
    """List the latest version of each add-on."""
    return await list_page(
        request.db, CatalogVersion, query, AddonView.build_view, **_build_list_filters("addon")
    )


@route("GET", "/addons/{code}", "read", name="get_addon")
async def get_addon(request: Request, code: Name) -> AddonView:
    """Show an add-on's latest version."""
    return await request.db.read_snapshot(
        lambda uow: AddonView.from_row(get_latest_version(uow, "addon", code))
    )
