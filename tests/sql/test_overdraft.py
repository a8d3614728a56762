"""No wallet or fund balance becomes negative, for any writer and isolation level."""

import asyncio

import asyncpg
import pytest

from tests.harness import wait_until
from tests.sql.statements import build_adjustment_sql
from tests.support import BLOCKED_QUERIES_SQL, open_connection


@pytest.mark.parametrize("isolation_level", ["read committed", "repeatable read", "serializable"])
@pytest.mark.parametrize("account", ["customer_wallet", "fund"])
async def test_concurrent_debits_cannot_overdraw_an_account(harness, account, isolation_level):
    harness.verify_on_teardown = False  # the fund entries have no `fund_movements` rows
    async with open_connection(harness) as first_conn, open_connection(harness) as second_conn:

        async def debit_and_commit(owner):
            await second_conn.execute(build_adjustment_sql(owner, -70, account))
            await second_conn.execute("COMMIT")

        async def is_blocked_or_done(task):
            return task.done() or await harness.count_rows(BLOCKED_QUERIES_SQL)

        # An account's first debit uses a different code path from later debits.
        for owner, prior_debit_count in (("new", 0), ("used", 1)):
            await first_conn.execute(build_adjustment_sql(owner, 100 + prior_debit_count, account))
            for _ in range(prior_debit_count):
                await first_conn.execute(build_adjustment_sql(owner, -1, account))
            await second_conn.execute(
                f"BEGIN ISOLATION LEVEL {isolation_level}; SELECT FROM ledger_entries"
            )
            await first_conn.execute("BEGIN;" + build_adjustment_sql(owner, -70, account))
            debit_task = asyncio.create_task(debit_and_commit(owner))
            await wait_until(lambda debit_task=debit_task: is_blocked_or_done(debit_task))
            await first_conn.execute("COMMIT")

            with pytest.raises((asyncpg.CheckViolationError, asyncpg.SerializationError)):
                await debit_task
            await second_conn.execute("ROLLBACK")
    assert (await harness.get_balances())[account] == 60
