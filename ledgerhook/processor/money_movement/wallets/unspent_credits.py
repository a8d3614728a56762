"""Reads a wallet's unspent credits at a cost that does not depend on how many it has."""

from collections.abc import Iterator
from datetime import UTC, datetime
from functools import cache
from itertools import count

from ledgerhook.processor.infrastructure.db.loaders import (
    Index,
    SumQuery,
    get_lock_name_for_customer_key,
)
from ledgerhook.processor.infrastructure.db.unit_of_work import UnitOfWork
from ledgerhook.processor.money_movement.wallets.rows import Credit
from ledgerhook.sql import load_queries

type CreditKey = tuple[str, str, bool]
"""The customer id, the currency, and whether the credit is promotional."""

_MAX_TIMESTAMP = datetime.max.replace(tzinfo=UTC)
_LIMIT_FACTOR = 8

UNSPENT_CREDIT_SUM = SumQuery(
    load_queries("wallets")["sum_unspent_credits"],
    {Credit: lambda row: ((row.customer_id, row.currency, row.promotional), row.free_minor)},
    get_lock_name_for_customer_key,
)
"""Loaded by customer id and currency, and summed by `CreditKey`."""


def get_unspent_total(uow: UnitOfWork, key: CreditKey) -> int:
    return uow.get_sums(UNSPENT_CREDIT_SUM, key[:2]).get(key, 0)


def get_spending_order(credit: Credit) -> tuple[datetime, str]:
    return credit.expires_at or _MAX_TIMESTAMP, credit.id


@cache
def _get_first_credits_index(limit: int) -> Index[Credit]:
    # No predicate: a credit that the batch emptied still counts towards `limit`.
    key_columns = "customer_id", "currency", "promotional"
    return Index(
        Credit, *key_columns, where="free_minor > 0", order_by="expires_at, id", limit=limit
    )


def iterate_unspent_credits(uow: UnitOfWork, key: CreditKey) -> Iterator[Credit]:
    """Yield the credits of `key` in spending order, and load more only when they are requested."""
    if not get_unspent_total(uow, key):
        return
    yielded_ids = set()
    for limit in (_LIMIT_FACTOR**exponent for exponent in count(1)):
        credits = uow.find_rows(_get_first_credits_index(limit), key)
        # Past `limit`, a credit that the batch added can sort after one that is not loaded.
        for credit in sorted(credits, key=get_spending_order)[:limit]:
            if credit.free_minor and credit.id not in yielded_ids:
                yielded_ids.add(credit.id)
                yield credit
        if len(credits) < limit:
            return
