"""The commit watermark: the id up to which a table is complete, for cursor-based readers."""

import asyncio

from ledgerhook.processor.infrastructure.db.database import Database
from ledgerhook.sql import load_queries

_POLL_INTERVAL_SECONDS = 0.01


async def get_commit_watermark(db: Database, table: str, timeout_seconds: float = 2) -> int | None:
    """Return an id at or below which no new row of `table` can appear, or None on timeout.

    Ids are allocated before commit, so a higher id can be visible before a lower one. A transaction
    that allocated a lower id already held the table's write lock, so the maximum id is a watermark
    once all current writers have ended.
    """

    async def list_writers() -> set[str]:
        return {
            row[0] for row in await db.fetch_rows(load_queries("db")["list_table_writers"], table)
        }

    newest_id: int = (await db.fetch_rows(f"SELECT coalesce(max(id), 0) FROM {table}"))[0][0]
    active_writers = await list_writers()
    deadline = asyncio.get_running_loop().time() + timeout_seconds
    while active_writers:
        if asyncio.get_running_loop().time() > deadline:
            return None
        await asyncio.sleep(_POLL_INTERVAL_SECONDS)
        active_writers &= await list_writers()
    return newest_id
