"""Providers' fees in the ledger."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from ledgerhook.processor.infrastructure.db.unit_of_work import UnitOfWork
from ledgerhook.processor.ledger.accounts import FEES, get_clearing_account
from ledgerhook.processor.ledger.history import (
    ENTRIES_BY_TRANSACTION,
    TRANSACTIONS_BY_REFERENCE,
    find_posted_transaction,
)
from ledgerhook.processor.ledger.posting import Posting, post_transaction


class Fee(NamedTuple):
    amount_minor: int
    currency: str | None
    """Can be None only if `amount_minor` is zero."""
    reported_at: datetime | None


def complete_fee(uow: UnitOfWork, fee: Fee, reference_ids: Sequence[str]) -> Fee:
    """Return `fee`, with the currency and time from the ledger if its row has no currency.

    0.1.0 stored only the amount. `reference_ids` are those of its transactions, oldest first.
    """
    if fee.currency or not fee.amount_minor:
        return fee
    for reference_id in reference_ids:
        uow.prefetch_key(TRANSACTIONS_BY_REFERENCE, reference_id)
    *_, transaction = filter(
        None, (find_posted_transaction(uow, reference_id, "fee") for reference_id in reference_ids)
    )
    entry, *_ = uow.find_rows(ENTRIES_BY_TRANSACTION, transaction.id)
    has_provider_time = transaction.occurred_at != transaction.posted_at
    return Fee(
        fee.amount_minor, entry.currency, transaction.occurred_at if has_provider_time else None
    )


def post_fee_change(
    uow: UnitOfWork,
    provider: str,
    reference: tuple[str, str],
    old_fee: Fee,
    new_fee: Fee,
    occurred_at: datetime,
) -> None:
    """Post the difference from `old_fee` to `new_fee`, in each of their currencies."""
    postings = [
        Posting(FEES, get_clearing_account(provider), sign * fee.amount_minor, fee.currency)
        for sign, fee in ((-1, old_fee), (1, new_fee))
        if fee.currency
    ]
    post_transaction(uow, "fee", reference, postings, occurred_at=occurred_at)
