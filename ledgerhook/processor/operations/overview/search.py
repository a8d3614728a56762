"""Search routes. Each uses an index, so latency does not grow with history."""

from typing import Any, Literal

from pydantic import Field

from ledgerhook.processor.infrastructure.access.audit import AuditRecord
from ledgerhook.processor.infrastructure.api.fields import Body, CustomerId, Page, Reference, View
from ledgerhook.processor.infrastructure.api.pagination import DatedQuery, PageQuery, list_page
from ledgerhook.processor.infrastructure.api.request import Request
from ledgerhook.processor.infrastructure.api.routing import route
from ledgerhook.processor.infrastructure.db.database import Database
from ledgerhook.processor.infrastructure.db.rows import Row
from ledgerhook.processor.ledger.posting import Transaction
from ledgerhook.processor.ledger.routes import TransactionView
from ledgerhook.processor.money_movement.payments.models import PaymentSummary
from ledgerhook.processor.money_movement.records.orders import Order
from ledgerhook.processor.money_movement.records.payments import Payment
from ledgerhook.processor.money_movement.wallets.routes import WalletView, build_wallet_view
from ledgerhook.processor.operations.key_routes import AuditView
from ledgerhook.processor.providers.registry import Provider
from ledgerhook.processor.providers.routes import ProviderView
from ledgerhook.sql import load_queries


class SearchQuery(Body):
    q: Reference = Field(description="An id, a provider's reference, a customer or a fund.")


class Match(View):
    kind: Literal[
        "customer", "payment", "order", "case", "transaction", "webhook", "fund", "movement"
    ]
    id: str = Field(description="The matched id, or that of its parent payment or order.")
    fund_name: str | None


class OrderTransactionQuery(PageQuery):
    payment_id: Reference | None = Field(None, description="Only this payment's transactions.")


async def _fetch_lookup_rows(db: Database, query_name: str, *arguments: Any) -> list[Any]:
    async with db.open_transaction("begin_lookup") as conn:
        return await conn.fetch(load_queries("overview")[query_name], *arguments)


async def _list_page_by_ids[V: View](
    db: Database, row_type: type[Row], view_type: type[V], query: PageQuery, id_rows: list[Any]
) -> Page[V]:
    page_query = PageQuery(limit=query.limit, cursor=query.cursor)
    ids, conditions = [row[0] for row in id_rows], {"ids": "t.id = ANY({})"}
    return await list_page(
        db, row_type, page_query, view_type.build_view, conditions=conditions, ids=ids
    )


@route("GET", "/search", "read", name="search")
async def search_resources(request: Request, query: SearchQuery) -> Page[Match]:
    """Find the resources that have this id or reference."""
    rows = await _fetch_lookup_rows(request.db, "search_resources", query.q, query.q.lower())
    return Page(data=[Match(**row) for row in rows])


@route("GET", "/customers/{customer_id}/wallets", "read", name="list_wallets")
async def list_wallets(request: Request, customer_id: CustomerId) -> Page[WalletView]:
    """List the wallets that a customer has ever used."""
    currency_rows = await _fetch_lookup_rows(request.db, "list_customer_currencies", customer_id)
    return await request.db.read_snapshot(
        lambda uow: Page(
            data=uow.map_items(
                lambda row: build_wallet_view(uow, customer_id, row[0]), currency_rows
            )
        )
    )


@route("GET", "/orders/{order_id}/transactions", "read", name="list_order_transactions")
async def list_order_transactions(
    request: Request, order_id: Reference, query: OrderTransactionQuery
) -> Page[TransactionView]:
    """List an order's ledger transactions: payments, fees, refunds and disputes."""
    await request.db.read_snapshot(lambda uow: uow.require_row(Order, order_id))
    id_rows = await _fetch_lookup_rows(
        request.db, "list_order_transactions", order_id, query.payment_id
    )
    return await _list_page_by_ids(request.db, Transaction, TransactionView, query, id_rows)


@route("GET", "/approvals", "read", name="list_approvals")
async def list_approvals(request: Request, query: PageQuery) -> Page[PaymentSummary]:
    """List the manual payments of open orders, which an operator has yet to approve or reject."""
    providers = (
        await list_page(request.db, Provider, PageQuery(limit=500), ProviderView.build_view)
    ).data
    manual_providers = [
        provider.name for provider in providers if provider.capabilities.operator_confirms
    ]
    id_rows = await _fetch_lookup_rows(request.db, "list_pending_approvals", manual_providers)
    return await _list_page_by_ids(request.db, Payment, PaymentSummary, query, id_rows)


@route("GET", "/audit/interventions", "operator", name="list_interventions")
async def list_interventions(request: Request, query: DatedQuery) -> Page[AuditView]:
    """List the audit log, excluding the routine actions of a sale."""
    return await list_page(
        request.db,
        AuditRecord,
        query,
        AuditView.build_view,
        id_prefix="aud",
        conditions={"routine": "is_routine(t.action) = {}"},
        routine=False,
    )
