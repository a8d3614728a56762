"""Routes that read the ledger."""

from datetime import datetime
from typing import Annotated, Self

from pydantic import Field

from ledgerhook.processor.infrastructure.api.fields import (
    Body,
    CaseInsensitive,
    Currency,
    Page,
    Reference,
    Timestamp,
    View,
)
from ledgerhook.processor.infrastructure.api.pagination import DatedQuery, list_page
from ledgerhook.processor.infrastructure.api.request import Request
from ledgerhook.processor.infrastructure.api.routing import route
from ledgerhook.processor.infrastructure.db.unit_of_work import UnitOfWork
from ledgerhook.processor.ledger.accounts import AccountType
from ledgerhook.processor.ledger.balances import BalanceView, get_trial_balance
from ledgerhook.processor.ledger.history import ENTRIES_BY_TRANSACTION
from ledgerhook.processor.ledger.posting import Transaction, TransactionType


class BalanceQuery(Body):
    currency: Currency | None = None
    as_of: Timestamp | None = Field(
        None, description="Count only entries posted at or before this time."
    )


class TransactionQuery(DatedQuery):
    type: Annotated[TransactionType, CaseInsensitive] | None = None
    reference_id: Reference | None = None


class EntryView(View):
    account_type: AccountType
    account_name: str | None
    customer_id: str | None
    currency: str
    amount_minor: int = Field(description="Positive for a debit, negative for a credit.")


class TransactionSummary(View):
    id: str
    type: TransactionType
    reference_type: str
    reference_id: str
    occurred_at: datetime
    posted_at: datetime
    compensates_id: str | None
    reason: str | None


class TransactionView(TransactionSummary):
    entries: list[EntryView]

    @classmethod
    def build_view(cls, uow: UnitOfWork, row: Transaction) -> Self:
        return cls.from_row(row, entries=uow.find_rows(ENTRIES_BY_TRANSACTION, row.id))


@route("GET", "/ledger/balances", "read", name="list_balances")
async def list_balances(request: Request, query: BalanceQuery) -> Page[BalanceView]:
    """Show the trial balance. Each balance is positive on its account's normal side."""
    return Page(data=await get_trial_balance(request.db, query.currency, query.as_of))


@route("GET", "/ledger/transactions", "read", name="list_transactions")
async def list_transactions(request: Request, query: TransactionQuery) -> Page[TransactionView]:
    """List ledger transactions with their entries."""
    return await list_page(
        request.db, Transaction, query, TransactionView.build_view, id_prefix="txn"
    )


@route("GET", "/ledger/transactions/{transaction_id}", "read", name="get_transaction")
async def get_transaction(request: Request, transaction_id: Reference) -> TransactionView:
    """Show a ledger transaction with its entries."""
    return await request.read_view(TransactionView, Transaction, transaction_id)
