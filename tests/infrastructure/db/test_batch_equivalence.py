"""Batching and prefetching are optimizations: neither changes a result or a stored row.

A command that waits for a load runs again after later ones, so a batch is equivalent to its
commands in the order of their completion, which need not be the order of their submission.
"""

import itertools
from contextlib import ExitStack, asynccontextmanager, nullcontext
from typing import get_args
from unittest.mock import patch

import pytest

from ledgerhook.processor.base.ids import get_id_lower_bound
from ledgerhook.processor.infrastructure.db import unit_of_work as unit_of_work_module
from ledgerhook.processor.infrastructure.db.unit_of_work import UnitOfWork
from ledgerhook.processor.money_movement.records.payments import Classification
from tests.infrastructure.db.workload import Workload

BATCH_COUNT, REQUEST_COUNT = 8, 16
# Sequences do not roll back, and each encryption has its own nonce.
VOLATILE_COLUMNS = {
    "events": "id",
    "notices": "id",
    "ledger_entries": "id",
    "running_totals": "id",
    "payment_events": "position",
    "api_answers": "answer",
}
ORDERED_TABLES = ("events", "notices", "payment_events")


class Execution:
    """Records the order in which commands complete, and derives generated ids from that order."""

    def __init__(self, now):
        self.id_prefix = get_id_lower_bound(now)
        self.completed_commands = []

    def track_command(self, command):
        def run_command(uow):
            counter = itertools.count()

            def generate_id(prefix):
                command_index = len(self.completed_commands)
                return f"{prefix}_{self.id_prefix}{command_index:06x}{next(counter):06x}"

            with patch.object(unit_of_work_module, "generate_id", generate_id):
                try:
                    result = command(uow)
                except Exception as error:
                    self.completed_commands.append((command, (type(error), str(error))))
                    raise
            self.completed_commands.append((command, result))
            return result

        return run_command


async def dump_tables(conn):
    tables = await conn.fetch("SELECT tablename FROM pg_tables WHERE schemaname = 'public'")
    select_statements = []
    for (table,) in tables:
        column = VOLATILE_COLUMNS.get(table, "")
        row = f"to_jsonb(t) - '{column}'"
        order = column if table in ORDERED_TABLES else f"({row})::text"
        select_statements.append(
            f"SELECT '{table}', jsonb_agg({row} ORDER BY {order}) FROM {table} t"
        )
    records = await conn.fetch(" UNION ALL ".join(select_statements))
    return {table: rows or [] for table, rows in records}


async def run_batch_and_roll_back(db, commands):
    """Return the completed commands with their results, and the rows that they would commit."""
    execution, tables = Execution(db.clock()), {}
    open_transaction = db.open_transaction

    @asynccontextmanager
    async def open_rolled_back_transaction(begin_query):
        async with open_transaction(begin_query) as conn:
            await conn.execute("SAVEPOINT batch")
            yield conn
            await conn.execute("SET CONSTRAINTS ALL IMMEDIATE")
            tables.update(await dump_tables(conn))
            await conn.execute("ROLLBACK TO batch")

    with patch.object(db, "open_transaction", open_rolled_back_transaction):
        await db.commit_batch([execution.track_command(command) for command in commands])
    return execution.completed_commands, tables


async def commit_serially(db, commands):
    execution = Execution(db.clock())
    for command in commands:
        await db.commit_batch([execution.track_command(command)])
    async with db.acquire_connection() as conn:
        return execution.completed_commands, await dump_tables(conn)


def disable_prefetching():
    stack = ExitStack()
    for method in (
        UnitOfWork.prefetch_key,
        UnitOfWork.prefetch_keys,
        UnitOfWork.prefetch_locks,
        UnitOfWork.prefetch_inputs,
    ):
        stack.enter_context(patch.object(UnitOfWork, method.__name__, lambda *_arguments: None))
    return stack


async def assert_equivalence(
    harness, stripe, seed, batch_context=nullcontext, serial_context=nullcontext
):
    """Run each random batch in `batch_context`, then its commands serially in `serial_context`."""
    workload = Workload(harness, stripe, seed)
    await workload.configure_features()
    await workload.prepare_every_classification()
    for batch_index in range(BATCH_COUNT):
        harness.advance_clock(seconds=25)
        commands = await workload.generate_batch(REQUEST_COUNT)
        frozen_clock = patch.object(harness.db, "clock", return_value=harness.db.clock())
        with frozen_clock, batch_context():
            completed_commands, tables = await run_batch_and_roll_back(harness.db, commands)
        assert len(completed_commands) == len(commands)
        with frozen_clock, serial_context():
            serial_order = [command for command, _ in completed_commands]
            expected_commands, expected_tables = await commit_serially(harness.db, serial_order)
        assert completed_commands == expected_commands, f"batch {batch_index}"
        for table, expected_rows in expected_tables.items():
            assert tables[table] == expected_rows, f"batch {batch_index}, table {table}"
    # A workload whose commands were all rejected would satisfy the property too.
    assert {row["type"] for row in tables["payment_events"]} >= set(get_args(Classification))
    for table in ("refunds", "disputes", "wallet_draws", "fund_movements", "referrals"):
        assert tables[table], table


async def test_batch_writes_same_rows_as_serial_execution(harness, stripe):
    await assert_equivalence(harness, stripe, seed=1)


@pytest.mark.parametrize(
    ("seed", "context_parameter"), [(2, "batch_context"), (3, "serial_context")]
)
async def test_prefetching_never_changes_a_result(harness, stripe, seed, context_parameter):
    await assert_equivalence(harness, stripe, seed, **{context_parameter: disable_prefetching})
