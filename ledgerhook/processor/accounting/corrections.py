"""Transactions that operators post: treasury transfers and compensations."""

from typing import Annotated, Literal

from pydantic import Field

from ledgerhook.processor.base.errors import ConflictError
from ledgerhook.processor.infrastructure.api.fields import (
    Body,
    CaseInsensitive,
    Currency,
    Name,
    PositiveAmount,
    Reference,
    Text,
    Timestamp,
)
from ledgerhook.processor.infrastructure.api.request import Request
from ledgerhook.processor.infrastructure.api.routing import route
from ledgerhook.processor.infrastructure.db.unit_of_work import UnitOfWork
from ledgerhook.processor.ledger.accounts import TREASURY, get_clearing_account
from ledgerhook.processor.ledger.history import ENTRIES_BY_TRANSACTION, find_posted_transaction
from ledgerhook.processor.ledger.posting import Posting, Transaction, post_transaction
from ledgerhook.processor.ledger.routes import TransactionSummary
from ledgerhook.processor.money_movement.wallets.rows import Credit, build_credit_id
from ledgerhook.processor.money_movement.wallets.wallet import (
    build_insufficient_funds_error,
    get_wallet_state,
    restore_wallet_credits,
)
from ledgerhook.processor.providers.registry import Provider

_COMPENSABLE_TYPES = ("adjustment", "transfer", "opening_balance")
"""Compensating any other type would make an order, payment or fund inconsistent with the ledger."""


class TransferRequest(Body):
    provider: Name
    currency: Currency
    amount_minor: PositiveAmount
    direction: Annotated[Literal["to_treasury", "to_provider"], CaseInsensitive] = Field(
        "to_treasury", description="A payout from the provider, or money sent to it."
    )
    reason: Text
    occurred_at: Timestamp | None = None


class CompensationRequest(Body):
    reason: Text


@route(
    "POST",
    "/ledger/transfers",
    "operator",
    name="create_transfer",
    status=201,
    requires_idempotency_key=True,
)
async def create_transfer(request: Request, body: TransferRequest) -> TransactionSummary:
    """Record a transfer between a provider and the treasury."""

    def execute_command(uow: UnitOfWork) -> TransactionSummary:
        clearing_account = get_clearing_account(uow.require_row(Provider, body.provider).name)
        sign = 1 if body.direction == "to_treasury" else -1
        posting = Posting(TREASURY, clearing_account, sign * body.amount_minor, body.currency)
        reference, occurred_at = ("transfer", uow.generate_id("trf")), body.occurred_at
        transfer = post_transaction(
            uow, "transfer", reference, [posting], occurred_at=occurred_at, reason=body.reason
        )
        return TransactionSummary.from_row(transfer)

    return await request.commit_command(execute_command)


@route(
    "POST",
    "/ledger/transactions/{transaction_id}/compensate",
    "operator",
    name="compensate_transaction",
    status=201,
)
async def compensate_transaction(
    request: Request, transaction_id: Reference, body: CompensationRequest
) -> TransactionSummary:
    """Post the inverse of an adjustment, a transfer or an opening balance, at most once."""
    return await request.commit_command(
        lambda uow: TransactionSummary.from_row(
            _post_compensation(uow, transaction_id, body.reason)
        )
    )


def _post_compensation(uow: UnitOfWork, transaction_id: str, reason: str) -> Transaction | None:
    uow.acquire_lock("compensate:" + transaction_id)
    original_transaction = uow.require_row(Transaction, transaction_id)
    if original_transaction.type not in _COMPENSABLE_TYPES:
        detail = (
            f"A {original_transaction.type} cannot be compensated. Use a refund or a case action."
        )
        raise ConflictError("not_compensable", detail)
    if compensation := find_posted_transaction(uow, original_transaction.id, "compensation"):
        raise ConflictError("already_compensated", f"Already compensated by {compensation.id}.")
    entries = uow.find_rows(ENTRIES_BY_TRANSACTION, original_transaction.id)
    credit, debit = sorted(entries, key=lambda entry: entry.amount_minor)
    if credit.customer_id:
        _revoke_wallet_credit(
            uow, original_transaction, credit.customer_id, debit.amount_minor, debit.currency
        )
    elif debit.customer_id:
        restore_wallet_credits(
            uow, debit.customer_id, original_transaction.reference_id, debit.amount_minor
        )
    posting = Posting(credit.account, debit.account, debit.amount_minor, debit.currency)
    reference = ("transaction", original_transaction.id)
    return post_transaction(
        uow,
        "compensation",
        reference,
        [posting],
        compensates_id=original_transaction.id,
        reason=reason,
    )


def _revoke_wallet_credit(
    uow: UnitOfWork,
    original_transaction: Transaction,
    customer_id: str,
    amount_minor: int,
    currency: str,
) -> None:
    unspent_minor = get_wallet_state(uow, customer_id, currency).non_expiring_cash_minor
    if credit := uow.get(Credit, build_credit_id(original_transaction.id, customer_id)):
        unspent_minor = credit.free_minor
        uow.update(credit, free_minor=0)
    if unspent_minor < amount_minor:
        raise build_insufficient_funds_error(amount_minor, unspent_minor)
