"""Routes for a wallet's balance, statement and adjustments."""

from datetime import datetime
from typing import Annotated

from pydantic import Field

from ledgerhook.processor.infrastructure.api.fields import (
    Body,
    Currency,
    CustomerId,
    Page,
    SignedAmount,
    Text,
    Timestamp,
    View,
)
from ledgerhook.processor.infrastructure.api.pagination import Limit
from ledgerhook.processor.infrastructure.api.request import Request, build_field_error
from ledgerhook.processor.infrastructure.api.routing import route
from ledgerhook.processor.infrastructure.db.unit_of_work import UnitOfWork
from ledgerhook.processor.ledger.accounts import (
    ADJUSTMENTS,
    NORMAL_SIDE,
    PROMOTIONS,
    get_debt_account,
    get_wallet_account,
)
from ledgerhook.processor.ledger.balances import get_customer_balance, get_customer_balance_at
from ledgerhook.processor.ledger.posting import Posting, TransactionType, post_transaction
from ledgerhook.processor.money_movement.wallets.wallet import (
    draw_wallet_funds,
    get_wallet_state,
    grant_wallet_credit,
)
from ledgerhook.sql import load_queries

_MAX_ENTRY_ID = 2**63 - 1


class WalletView(View):
    customer_id: str
    currency: str
    balance_minor: int
    reserved_minor: int = Field(description="Held for unpaid orders and refunds of top-ups.")
    available_minor: int
    promotional_minor: int = Field(description="The available part that cannot be withdrawn.")
    debt_minor: int = Field(description="Spent, and then reversed by a provider or revoked.")


class AsOfQuery(Body):
    as_of: Timestamp


class PastBalanceView(View):
    as_of: datetime
    balance_minor: int


class StatementQuery(Body):
    limit: Limit = 50
    cursor: Annotated[int, Field(ge=0, le=_MAX_ENTRY_ID)] = _MAX_ENTRY_ID


class StatementLine(View):
    transaction_id: str
    type: TransactionType
    reference_type: str
    reference_id: str
    reason: str | None
    occurred_at: datetime
    posted_at: datetime
    amount_minor: int = Field(description="Positive into the wallet.")
    balance_minor: int = Field(description="After this line.")


class AdjustmentRequest(Body):
    currency: Currency
    amount_minor: SignedAmount
    reason: Text
    expires_at: Timestamp | None = None
    cash: bool = Field(
        False, description="Real money, which can be withdrawn. A debit then takes only cash."
    )


class AdjustmentView(View):
    id: str = Field(description="The id of the ledger transaction.")
    amount_minor: int
    wallet: WalletView


def build_wallet_view(uow: UnitOfWork, customer_id: str, currency: str) -> WalletView:
    wallet_state = get_wallet_state(uow, customer_id, currency)
    return WalletView.from_row(
        wallet_state, debt_minor=get_customer_balance(uow, get_debt_account(customer_id), currency)
    )


@route("GET", "/customers/{customer_id}/wallets/{currency}", "read", name="get_wallet")
async def get_wallet(request: Request, customer_id: CustomerId, currency: Currency) -> WalletView:
    """Show a wallet. One that was never used has a balance of zero."""
    return await request.db.read_snapshot(lambda uow: build_wallet_view(uow, customer_id, currency))


@route(
    "GET", "/customers/{customer_id}/wallets/{currency}/balance", "read", name="get_past_balance"
)
async def get_past_balance(
    request: Request, customer_id: CustomerId, currency: Currency, query: AsOfQuery
) -> PastBalanceView:
    """Show a wallet's past balance, counting the entries posted by then."""
    account = get_wallet_account(customer_id)
    balance_minor = await get_customer_balance_at(request.db, account, currency, query.as_of)
    return PastBalanceView(as_of=query.as_of, balance_minor=balance_minor)


@route("GET", "/customers/{customer_id}/wallets/{currency}/statement", "read", name="get_statement")
async def get_statement(
    request: Request, customer_id: CustomerId, currency: Currency, query: StatementQuery
) -> Page[StatementLine]:
    """List a wallet's movements, newest first, each with the balance after it."""
    sql, sign = load_queries("ledger")["list_account_statement"], NORMAL_SIDE["customer_wallet"]
    rows = await request.db.fetch_rows(
        sql, customer_id, "customer_wallet", currency, query.cursor, query.limit + 1
    )
    lines = [
        StatementLine(
            **{**row, "amount_minor": sign * row["amount_minor"]},
            balance_minor=sign * int(row["running_minor"]),
        )
        for row in rows[: query.limit]
    ]
    return Page(data=lines, next_cursor=str(rows[-1]["id"]) if len(rows) > len(lines) else None)


@route(
    "POST",
    "/customers/{customer_id}/wallet-adjustments",
    "operator",
    name="adjust_wallet",
    status=201,
    requires_idempotency_key=True,
)
async def adjust_wallet(
    request: Request, customer_id: CustomerId, body: AdjustmentRequest
) -> AdjustmentView:
    """Credit a wallet, or debit it with a negative amount."""
    return await request.commit_command(lambda uow: _apply_adjustment(uow, customer_id, body))


def _apply_adjustment(uow: UnitOfWork, customer_id: str, body: AdjustmentRequest) -> AdjustmentView:
    if body.expires_at and (body.amount_minor < 0 or body.expires_at <= uow.now):
        raise build_field_error(
            "expires_at", "must be in the future, and only for a positive amount"
        )
    wallet_state = get_wallet_state(uow, customer_id, body.currency)
    reference = ("adjustment", uow.generate_id("adj"))
    source_account = ADJUSTMENTS if body.cash else PROMOTIONS
    posting = Posting(
        source_account, get_wallet_account(customer_id), body.amount_minor, body.currency
    )
    if body.amount_minor < 0:
        draw_wallet_funds(uow, wallet_state, -body.amount_minor, reference[1], cash_only=body.cash)
        transaction = post_transaction(uow, "adjustment", reference, [posting], reason=body.reason)
    else:
        transaction = grant_wallet_credit(
            uow,
            "adjustment",
            reference,
            [posting],
            promotional=not body.cash,
            expires_at=body.expires_at,
            reason=body.reason,
        )
    wallet_view = build_wallet_view(uow, customer_id, body.currency)
    return AdjustmentView.from_row(transaction, amount_minor=body.amount_minor, wallet=wallet_view)
