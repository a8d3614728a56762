"""The check of the treasury's balance before money is paid from it."""

from ledgerhook.processor.base.currencies import format_amount
from ledgerhook.processor.base.errors import ConflictError
from ledgerhook.processor.infrastructure.db.loaders import SumQuery
from ledgerhook.processor.infrastructure.db.unit_of_work import UnitOfWork
from ledgerhook.processor.ledger.posting import Entry, Transaction
from ledgerhook.sql import load_queries

_TREASURY_SUM = SumQuery(
    load_queries("ledger")["sum_treasury"],
    {
        Entry: lambda row: (
            (row.currency, row.amount_minor) if row.account_type == "treasury" else None
        )
    },
    lambda currency: "treasury:" + currency,
)
# No lock name: a first transfer that commits concurrently is ordered after this command.
_TRANSFER_COUNT = SumQuery(
    load_queries("ledger")["has_transfer"], {Transaction: lambda row: (row.type, 1)}, None
)


def require_treasury_funds(uow: UnitOfWork, amount_minor: int, currency: str) -> None:
    """Raise `ConflictError` if paying `amount_minor` would take the treasury below zero.

    Only transfers fund the treasury, so its balance is unknown until the first one is recorded.
    """
    if not uow.get_sum(_TRANSFER_COUNT, "transfer"):
        return
    balance_minor = uow.get_sum(_TREASURY_SUM, currency)
    if amount_minor > balance_minor:
        detail = (
            f"The treasury holds {format_amount(balance_minor, currency)}, which does not cover"
            f" {format_amount(amount_minor, currency)}. Record the transfer that funds it, or set"
            " force."
        )
        raise ConflictError("insufficient_treasury_balance", detail, balance_minor=balance_minor)
