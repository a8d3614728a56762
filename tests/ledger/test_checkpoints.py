"""Checkpoints are only a cache: with or without them, every balance is the sum of its entries."""

import asyncio
from urllib.parse import quote

from ledgerhook.processor.infrastructure.db.watermark import get_commit_watermark
from ledgerhook.processor.ledger.checkpoints import append_checkpoints
from tests.sql.sample_data import post_wallet_credits
from tests.sql.statements import build_adjustment_sql
from tests.support import open_connection


async def test_a_checkpoint_misses_no_entry_that_commits_out_of_order(harness):
    async with open_connection(harness) as slow_conn:
        await slow_conn.execute("BEGIN;" + build_adjustment_sql("bob", 7))
        await harness.credit_wallet(100, cash=True)
        assert await get_commit_watermark(harness.db, "ledger_entries", timeout_seconds=0) is None
        checkpoint_task = asyncio.create_task(append_checkpoints(harness.db))
        await asyncio.wait([checkpoint_task], timeout=0.2)
        await slow_conn.execute("COMMIT")
    await checkpoint_task
    await append_checkpoints(harness.db)

    assert await harness.count_rows("ledger_checkpoints") > 0
    assert await harness.get_balances() == {"adjustments": 107, "customer_wallet": 107}


async def test_current_and_historical_balances_are_independent_of_checkpoints(harness):
    timestamps = []
    for credit_count, should_checkpoint in [(120, True), (5, False), (110, True), (3, False)]:
        await post_wallet_credits(harness, "ann", credit_count)
        timestamps.append(quote(harness.db.clock().isoformat()))
        if should_checkpoint:
            await append_checkpoints(harness.db)
    assert await harness.count_rows("customer_checkpoints") == 2

    async def read_balances():
        balances = [
            (await harness.get_wallet())["balance_minor"],
            (await harness.get_balances())["adjustments"],
        ]
        for timestamp in ["2001-01-01", *timestamps]:
            historical_balance = await harness.get(
                f"/customers/ann/wallets/EUR/balance?as_of={timestamp}"
            )
            trial_balance = await harness.list_resources(f"/ledger/balances?as_of={timestamp}")
            assert {row["balance_minor"] for row in trial_balance} - {
                historical_balance["balance_minor"]
            } == set()
            assert len(trial_balance) == (2 if historical_balance["balance_minor"] else 0)
            balances.append(historical_balance["balance_minor"])
        return balances

    expected = [238, 238, 0, 120, 125, 235, 238]
    assert (await read_balances(), await harness.verify_ledger()) == (expected, [])
    await harness.execute_sql("TRUNCATE ledger_checkpoints, customer_checkpoints")
    assert await read_balances() == expected
    assert await harness.run_maintenance_tasks("write_checkpoints") == {"write_checkpoints": 1}
    assert await read_balances() == expected
