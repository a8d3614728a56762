"""Lookups of posted transactions and their entries."""

from ledgerhook.processor.infrastructure.db.loaders import Index
from ledgerhook.processor.infrastructure.db.rows import Row
from ledgerhook.processor.infrastructure.db.unit_of_work import UnitOfWork
from ledgerhook.processor.ledger.accounts import Account, AccountType
from ledgerhook.processor.ledger.posting import Transaction, TransactionType


class StoredEntry(Row, frozen=True, gc=False):
    """An entry of a committed transaction, with its database-generated id."""

    table = "ledger_entries"

    id: int
    transaction_id: str
    account_type: AccountType
    account_name: str | None
    customer_id: str | None
    currency: str
    amount_minor: int

    @property
    def account(self) -> Account:
        return Account(self.account_type, self.account_name, self.customer_id)


ENTRIES_BY_TRANSACTION = Index(StoredEntry, "transaction_id", parent=Transaction)
TRANSACTIONS_BY_REFERENCE = Index(
    Transaction, "reference_id", unique="one_transaction_per_reference"
)


def find_posted_transaction(
    uow: UnitOfWork, reference_id: str, type: TransactionType
) -> Transaction | None:
    transactions = uow.find_rows(TRANSACTIONS_BY_REFERENCE, reference_id)
    return next((transaction for transaction in transactions if transaction.type == type), None)
