"""Account balances. Each is a sum of entries; checkpoints only reduce the rows to sum."""

from datetime import datetime
from typing import Any

from ledgerhook.processor.infrastructure.api.fields import View
from ledgerhook.processor.infrastructure.db.database import Database
from ledgerhook.processor.infrastructure.db.loaders import SumQuery, get_lock_name_for_customer_key
from ledgerhook.processor.infrastructure.db.unit_of_work import UnitOfWork
from ledgerhook.processor.ledger.accounts import NORMAL_SIDE, Account, AccountType
from ledgerhook.processor.ledger.posting import Entry
from ledgerhook.sql import load_queries


def _get_entry_contribution(entry: Entry) -> tuple[Any, int] | None:
    if entry.customer_id is None:
        return None
    return (entry.customer_id, entry.account_type, entry.currency), entry.amount_minor


CUSTOMER_SUM = SumQuery(
    load_queries("ledger")["sum_customer_accounts"],
    {Entry: _get_entry_contribution},
    get_lock_name_for_customer_key,
)


def get_customer_balance(uow: UnitOfWork, account: Account, currency: str) -> int:
    """Return the balance of a wallet or debt `account`, read under the customer's lock."""
    key = (account.customer_id, account.type, currency)
    return NORMAL_SIDE[account.type] * uow.get_sum(CUSTOMER_SUM, key)


async def get_customer_balance_at(
    db: Database, account: Account, currency: str, as_of: datetime
) -> int:
    sql = load_queries("ledger")["sum_customer_account_at"]
    ((total_minor,),) = await db.fetch_rows(sql, account.customer_id, account.type, currency, as_of)
    return NORMAL_SIDE[account.type] * int(total_minor)


class BalanceView(View):
    account_type: AccountType
    account_name: str | None
    currency: str
    balance_minor: int
    """Positive on the account's normal side."""


async def get_trial_balance(
    db: Database, currency: str | None = None, as_of: datetime | None = None
) -> list[BalanceView]:
    """Return the balance of each account with entries. Customer accounts are summed by type."""
    if as_of is None:
        rows = await db.fetch_rows(load_queries("ledger")["sum_accounts"])
    else:
        rows = await db.fetch_rows(load_queries("ledger")["sum_accounts_at"], as_of)
    return [
        BalanceView(
            account_type=account_type,
            account_name=name,
            currency=account_currency,
            balance_minor=NORMAL_SIDE[account_type] * int(total_minor),
        )
        for account_type, name, account_currency, total_minor in rows
        if currency in (None, account_currency)
    ]
