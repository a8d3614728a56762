"""Appends checkpoints, so that a balance query sums at most a few seconds of entries."""

from datetime import timedelta

from ledgerhook.processor.infrastructure.db.database import Database
from ledgerhook.processor.infrastructure.db.watermark import get_commit_watermark
from ledgerhook.processor.infrastructure.maintenance_tasks import define_maintenance_task
from ledgerhook.processor.infrastructure.services import Services
from ledgerhook.sql import load_queries

_CHECKPOINT_THRESHOLD_ENTRIES = 1_000
_CUSTOMER_CHECKPOINT_THRESHOLD_ENTRIES = 100
_MAX_CHECKPOINT_AGE = timedelta(minutes=1)
_MAX_RANGE_ENTRIES = 20_000
"""A historical balance sums up to one range of entries, so a rebuild limits ranges to this size."""


@define_maintenance_task(name="write_checkpoints", interval_seconds=2)
async def write_checkpoints(services: Services) -> int:
    db = services.db
    ((checkpointed_id, last_posted_at, newest_entry_id),) = await db.fetch_rows(
        load_queries("checkpoints")["get_checkpoint_bounds"]
    )
    is_overdue = last_posted_at is None or db.clock() - last_posted_at > _MAX_CHECKPOINT_AGE
    return (
        await append_checkpoints(db)
        if newest_entry_id - checkpointed_id >= (1 if is_overdue else _CHECKPOINT_THRESHOLD_ENTRIES)
        else 0
    )


async def append_checkpoints(db: Database) -> int:
    """Checkpoint all entries up to the commit watermark, and return the checkpoint count."""
    watermark, sql = await get_commit_watermark(db, "ledger_entries"), load_queries("checkpoints")
    checkpoint_count = 0
    while watermark:
        async with db.open_transaction("begin_long_write") as conn:
            if not await conn.fetchval(sql["try_lock"]):
                break
            checkpointed_id = await conn.fetchval(sql["get_checkpoint_bounds"])
            range_end_id = await conn.fetchval(
                sql["get_range_end"], checkpointed_id, watermark, _MAX_RANGE_ENTRIES
            )
            if range_end_id is None:
                break
            await conn.execute(sql["insert_account_checkpoints"], checkpointed_id, range_end_id)
            await conn.execute(
                sql["insert_customer_checkpoints"],
                checkpointed_id,
                range_end_id,
                _CUSTOMER_CHECKPOINT_THRESHOLD_ENTRIES,
            )
        checkpoint_count += 1
    return checkpoint_count
