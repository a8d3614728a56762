"""Fund report routes, for the current state or as of a timestamp."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from functools import partial
from typing import Annotated, Any

from pydantic import BaseModel, Field

from ledgerhook.processor.base.ids import get_id_lower_bound
from ledgerhook.processor.commerce.funds.expenses import require_movement
from ledgerhook.processor.commerce.funds.exports import ExportableQuery, build_page_or_download
from ledgerhook.processor.commerce.funds.models import (
    FundSummary,
    FundView,
    MemberLine,
    MemberView,
    MovementView,
    Share,
)
from ledgerhook.processor.commerce.funds.rows import Fund, Movement, MovementType
from ledgerhook.processor.infrastructure.api.download import Download
from ledgerhook.processor.infrastructure.api.fields import (
    Body,
    CaseInsensitive,
    CustomerId,
    Name,
    Page,
    Reference,
    Timestamp,
)
from ledgerhook.processor.infrastructure.api.pagination import PageQuery, list_page
from ledgerhook.processor.infrastructure.api.request import Request
from ledgerhook.processor.infrastructure.api.routing import route
from ledgerhook.processor.infrastructure.db.database import Database
from ledgerhook.sql import load_queries

_ID_MARGIN = timedelta(hours=1)
"""An id is generated just after its row's `posted_at`, so the id index can exclude later rows."""


class AsOf(Body):
    as_of: Timestamp | None = Field(None, description="Include only movements posted by this time.")


class ReportQuery(AsOf, ExportableQuery):
    pass


class MovementQuery(ReportQuery):
    type: Annotated[MovementType, CaseInsensitive] | None = None
    customer_id: CustomerId | None = None


async def require_fund(db: Database, name: str) -> Fund:
    return await db.read_snapshot(lambda uow: uow.require_row(Fund, name))


async def build_fund_view(db: Database, name: str, as_of: datetime | None = None) -> FundView:
    return (await _build_fund_views(db, [await require_fund(db, name)], as_of))[0]


async def _build_fund_views(
    db: Database, funds: Sequence[Fund | FundSummary], as_of: datetime | None
) -> list[FundView]:
    async with db.open_transaction("begin_report") as conn:
        fund_names = [fund.name for fund in funds]
        if as_of:
            accounts = await conn.fetch(load_queries("ledger")["sum_accounts_at"], as_of)
            rows = await conn.fetch(load_queries("funds")["sum_outflows_at"], fund_names, as_of)
        else:
            accounts = await conn.fetch(load_queries("ledger")["sum_accounts"])
            rows = await conn.fetch(load_queries("funds")["sum_outflows"], fund_names)
    balances = {
        name: -int(total_minor)
        for account_type, name, _, total_minor in accounts
        if account_type == "fund"
    }
    outflows = {
        name: (int(refunded_minor), int(spent_minor)) for name, refunded_minor, spent_minor in rows
    }

    def build_view(fund: Fund | FundSummary) -> FundView:
        balance_minor = balances.get(fund.name, 0)
        refunded_minor, spent_minor = outflows.get(fund.name, (0, 0))
        return FundView.from_row(
            fund,
            balance_minor=balance_minor,
            contributed_minor=balance_minor + refunded_minor + spent_minor,
            refunded_minor=refunded_minor,
            spent_minor=spent_minor,
        )

    return [build_view(fund) for fund in funds]


async def _fetch_page[V: BaseModel](
    db: Database, view_type: type[V], query_name: str, arguments: list[Any], query: PageQuery
) -> Page[V]:
    """Fetch one page of `query_name`.

    Its last parameters must be `as_of` (if `query` has one), cursor and limit, and its first column
    must be the cursor.
    """
    as_of_arguments: list[Any] = [query.as_of] if isinstance(query, AsOf) else []
    rows = await db.fetch_rows(
        load_queries("funds")[query_name],
        *arguments,
        *as_of_arguments,
        query.cursor or "",
        query.limit + 1,
    )
    page_rows = rows[: query.limit]
    next_cursor = page_rows[-1][0] if len(rows) > len(page_rows) else None
    return Page(data=[view_type(**row) for row in page_rows], next_cursor=next_cursor)


@route("GET", "/funds", "read", name="list_funds")
async def list_funds(request: Request, query: ReportQuery) -> Page[FundView] | Download:
    """List funds by name, with their totals."""

    async def read_page(query: ReportQuery) -> Page[FundView]:
        page = await _fetch_page(request.db, FundSummary, "list_funds", [], query)
        funds = await _build_fund_views(request.db, page.data, query.as_of)
        return Page(data=funds, next_cursor=page.next_cursor)

    return await build_page_or_download(request.db, query, read_page, FundView, "funds")


@route("GET", "/funds/{name}", "read", name="get_fund")
async def get_fund(request: Request, name: Name, query: AsOf) -> FundView:
    """Show a fund's balance, and what was contributed, refunded and spent."""
    return await build_fund_view(request.db, name, query.as_of)


@route("GET", "/funds/{name}/movements", "read", name="list_fund_movements")
async def list_fund_movements(
    request: Request, name: Name, query: MovementQuery
) -> Page[MovementView] | Download:
    """List a fund's incomes, refunds, expenses and corrections."""
    await require_fund(request.db, name)

    async def read_page(query: MovementQuery) -> Page[MovementView]:
        conditions = {"as_of": "t.posted_at <= {}", "id_before": "t.id < {}"}
        filters: dict[str, Any] = {"fund_name": name}
        if query.as_of:
            filters["id_before"] = f"mov_{get_id_lower_bound(query.as_of + _ID_MARGIN)}"
        return await list_page(
            request.db, Movement, query, MovementView.build_view, conditions=conditions, **filters
        )

    return await build_page_or_download(
        request.db, query, read_page, MovementView, f"{name}-movements"
    )


@route("GET", "/funds/{name}/movements/{movement_id}", "read", name="get_fund_movement")
async def get_fund_movement(request: Request, name: Name, movement_id: Reference) -> MovementView:
    """Show one movement of a fund."""
    return await request.db.read_snapshot(
        lambda uow: MovementView.build_view(uow, require_movement(uow, name, movement_id))
    )


@route(
    "GET", "/funds/{name}/movements/{movement_id}/allocations", "read", name="list_fund_allocations"
)
async def list_fund_allocations(
    request: Request, name: Name, movement_id: Reference, query: ExportableQuery
) -> Page[Share] | Download:
    """List the members' shares of an expense or a correction, by customer id."""
    movement = await request.db.read_snapshot(lambda uow: require_movement(uow, name, movement_id))
    read_page = partial(_fetch_page, request.db, Share, "list_allocations", [movement.id])
    return await build_page_or_download(
        request.db, query, read_page, Share, movement.id, movement.currency
    )


@route("GET", "/funds/{name}/members", "read", name="list_fund_members")
async def list_fund_members(
    request: Request, name: Name, query: ReportQuery
) -> Page[MemberView] | Download:
    """List all contributors by customer id, with their net balances."""
    fund = await require_fund(request.db, name)
    read_page = partial(_fetch_page, request.db, MemberView, "list_members", [name])
    return await build_page_or_download(
        request.db, query, read_page, MemberView, f"{name}-members", fund.currency
    )


@route("GET", "/funds/{name}/members/{customer_id}", "read", name="get_fund_member")
async def get_fund_member(
    request: Request, name: Name, customer_id: CustomerId, query: AsOf
) -> MemberView:
    """Show one member's net balance. It is zero for a customer who never contributed."""
    await require_fund(request.db, name)
    (row,) = await request.db.fetch_rows(
        load_queries("funds")["get_member"], name, customer_id, query.as_of
    )
    return MemberView(**row)


@route("GET", "/funds/{name}/members/{customer_id}/statement", "read", name="get_fund_statement")
async def get_fund_statement(
    request: Request, name: Name, customer_id: CustomerId, query: ReportQuery
) -> Page[MemberLine] | Download:
    """List the changes to a member's net balance, newest first, with the running balance."""
    fund = await require_fund(request.db, name)
    read_page = partial(
        _fetch_page, request.db, MemberLine, "list_member_statement", [name, customer_id]
    )
    return await build_page_or_download(
        request.db, query, read_page, MemberLine, f"{name}-statement", fund.currency
    )
