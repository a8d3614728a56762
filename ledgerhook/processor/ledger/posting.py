"""Posts transactions. No other module writes to the ledger."""

from collections.abc import Iterable
from datetime import datetime
from typing import Literal

import msgspec

from ledgerhook.processor.base.hooks import Hook
from ledgerhook.processor.infrastructure.db.rows import Row
from ledgerhook.processor.infrastructure.db.unit_of_work import UnitOfWork
from ledgerhook.processor.ledger.accounts import Account, AccountType

TransactionType = Literal[
    "payment",
    "topup",
    "unapplied",
    "fee",
    "adjustment",
    "reward",
    "expiry",
    "opening_balance",
    "refund",
    "refund_reversal",
    "dispute",
    "dispute_reversal",
    "case_credit",
    "write_off",
    "debt_collection",
    "withdrawal",
    "withdrawal_paid",
    "withdrawal_rejected",
    "transfer",
    "compensation",
    "fund_income",
    "fund_refund",
    "fund_expense",
    "fund_correction",
]


class Transaction(Row, frozen=True, gc=False):
    table = "ledger_transactions"
    resource_name = "transaction"

    id: str
    type: TransactionType
    idempotency_key: str
    reference_type: str
    reference_id: str
    entry_count: int
    occurred_at: datetime
    posted_at: datetime
    compensates_id: str | None
    reason: str | None


class Entry(Row, frozen=True, gc=False):
    table = "ledger_entries"
    key = None

    transaction_id: str
    account_type: AccountType
    account_name: str | None
    customer_id: str | None
    currency: str
    amount_minor: int
    """Positive for a debit."""
    posted_at: datetime


class Posting(msgspec.Struct, frozen=True, gc=False):
    """An amount debited to one account and credited to another, so it always balances."""

    debit: Account
    credit: Account
    amount_minor: int
    currency: str


wallet_entry_posted: Hook[[UnitOfWork, Transaction, Entry]] = Hook()


def post_transaction(
    uow: UnitOfWork,
    type: TransactionType,
    reference: tuple[str, str],
    postings: Iterable[Posting],
    *,
    occurred_at: datetime | None = None,
    compensates_id: str | None = None,
    reason: str | None = None,
) -> Transaction | None:
    """Post `postings` as one transaction, or return None if every account nets to zero.

    `reference` is the type and id of the source row. Each pair of that id and `type` is posted at
    most once.
    """
    net_amounts: dict[tuple[Account, str], int] = {}
    for posting in postings:
        debit_key, credit_key = (
            (posting.debit, posting.currency),
            (posting.credit, posting.currency),
        )
        net_amounts[debit_key] = net_amounts.get(debit_key, 0) + posting.amount_minor
        net_amounts[credit_key] = net_amounts.get(credit_key, 0) - posting.amount_minor
    nonzero_amounts = [item for item in net_amounts.items() if item[1]]
    if not nonzero_amounts:
        return None
    transaction = Transaction(
        uow.generate_id("txn"),
        type,
        f"{reference[1]}:{type}",
        *reference,
        len(nonzero_amounts),
        occurred_at or uow.now,
        uow.now,
        compensates_id,
        reason,
    )
    uow.add(transaction)
    for (account, currency), net_minor in nonzero_amounts:
        account_fields = account.type, account.name, account.customer_id
        entry = uow.add(Entry(transaction.id, *account_fields, currency, net_minor, uow.now))
        if account.type == "customer_wallet":
            wallet_entry_posted(uow, transaction, entry)
    return transaction
