"""Member balances of a fund, read under the fund's lock."""

from ledgerhook.processor.commerce.funds.rows import Allocations, Movement, get_fund_lock_name
from ledgerhook.processor.infrastructure.db.loaders import SumQuery
from ledgerhook.processor.infrastructure.db.pool import Connection
from ledgerhook.processor.infrastructure.db.unit_of_work import UnitOfWork
from ledgerhook.sql import load_queries


def _get_balance_term(row: Movement) -> tuple[tuple[str, str], int] | None:
    return ((row.fund_name, row.customer_id), row.amount_minor) if row.customer_id else None


_MEMBER_BALANCE = SumQuery(
    load_queries("funds")["sum_member_balances"],
    {Movement: _get_balance_term},
    lambda key: get_fund_lock_name(key[0]),
)
_ALL_MEMBER_BALANCES = SumQuery(
    load_queries("funds")["sum_all_member_balances"],
    {Movement: _get_balance_term},
    get_fund_lock_name,
)


def get_member_balance(uow: UnitOfWork, fund_name: str, customer_id: str) -> int:
    return uow.get_sum(_MEMBER_BALANCE, (fund_name, customer_id)) - sum(
        allocations.shares.get(customer_id, 0)
        for allocations in uow.get_cached_rows(Allocations)
        if allocations.fund_name == fund_name
    )


def get_member_balances(uow: UnitOfWork, fund_name: str) -> dict[str, int]:
    """Return the positive member balances, which sum to the fund's balance."""
    balances = get_sums_by_member(uow, _ALL_MEMBER_BALANCES, fund_name)
    for allocations in uow.get_cached_rows(Allocations):
        if allocations.fund_name == fund_name:
            for member, share_minor in allocations.shares.items():
                balances[member] -= share_minor
    return {
        member: balance_minor for member, balance_minor in balances.items() if balance_minor > 0
    }


def get_sums_by_member(uow: UnitOfWork, sum_query: SumQuery, key: str) -> dict[str, int]:
    """Return the sums of `sum_query`, which is loaded by `key` and grouped by `(key, member)`."""
    sums = uow.get_sums(sum_query, key).items()
    return {
        group_key[1]: amount_minor
        for group_key, amount_minor in sums
        if type(group_key) is tuple and group_key[0] == key
    }


async def write_allocations(conn: Connection, uow: UnitOfWork) -> None:
    for allocations in uow.get_cached_rows(Allocations):
        share_columns = list(allocations.shares), list(allocations.shares.values())
        await conn.execute(
            load_queries("funds")["insert_allocations"],
            allocations.movement_id,
            allocations.fund_name,
            uow.now,
            *share_columns,
        )
