"""Waits until the queues have drained and the database agrees with the independent records."""

import time

from proof.chaos.comparison import compare_snapshot
from proof.chaos.http_client import retry_until_timeout
from proof.chaos.snapshot import take_snapshot

CONVERGENCE_TIMEOUT_SECONDS = 10
"""How long differences may persist with no pending job before the run fails."""
RECURRING_QUEUES = "('commerce_maintenance', 'polls')"
COUNT_PENDING_JOBS_SQL = f"""
SELECT count(*) FROM jobs WHERE due_at IS NOT NULL AND queue NOT IN {RECURRING_QUEUES}
AND (waits_for IS NULL OR due_at <= now())"""
MAKE_JOBS_DUE_SQL = """
UPDATE jobs SET due_at = now() WHERE id IN (
    SELECT id FROM jobs WHERE due_at > now() + interval '1 s' AND {}
    AND lease IS NULL AND waits_for IS NULL FOR UPDATE SKIP LOCKED)"""


async def skip_backoffs(connection):
    await connection.execute(MAKE_JOBS_DUE_SQL.format(f"queue NOT IN {RECURRING_QUEUES}"))


async def run_renewals_now(connection):
    await connection.execute(MAKE_JOBS_DUE_SQL.format("subject_id = 'renew_subscriptions'"))


async def wait_for_drain(connection, webhook_sender):
    async for _ in retry_until_timeout("the queues to empty", max_interval_seconds=0.3):
        if await _is_drained(connection, webhook_sender):
            return


async def _is_drained(connection, webhook_sender):
    await skip_backoffs(connection)
    return webhook_sender.is_idle and not await connection.fetchval(COUNT_PENDING_JOBS_SQL)


async def wait_for_convergence(system, state):
    """Return the last snapshot, and its differences by check name."""
    async with system.open_connection() as connection:
        # A renewal that is wrongly still due must be charged before the comparison.
        await run_renewals_now(connection)
        last_busy_at = time.monotonic()
        async for _ in retry_until_timeout("the queues to empty", max_interval_seconds=0.3):
            if not await _is_drained(connection, state.webhook_sender):
                last_busy_at = time.monotonic()
                continue
            await state.feed_readers["lagging"].read_to_end()
            snapshot = await take_snapshot(connection, state)
            differences = compare_snapshot(snapshot, state.model)
            if not differences or time.monotonic() > last_busy_at + CONVERGENCE_TIMEOUT_SECONDS:
                break
    return snapshot, differences
