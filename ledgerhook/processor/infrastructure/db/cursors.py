"""Reads a large result set in pages."""

import asyncio
import hashlib
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

import asyncpg

from ledgerhook.processor.infrastructure.db.pool import Connection

_PAGE_ROWS = 2_000
_PAGE_TIMEOUT_SECONDS = 3600
type Pages = AsyncIterator[list[asyncpg.Record]]


@asynccontextmanager
async def open_cursor(conn: Connection, sql: str, *arguments: Any) -> AsyncIterator[Pages]:
    """Yield the pages of `sql`. `conn` must be in a transaction, and unused until the block ends.

    asyncpg's own cursors do not work behind a pooler.
    """
    # The name is derived from `sql`, because asyncpg caches a FETCH's columns by its text.
    name = "page_" + hashlib.sha256(sql.encode()).hexdigest()[:16]
    await conn.execute(f"DECLARE {name} NO SCROLL CURSOR FOR {sql}", *arguments)
    fetch_page = partial(conn.fetch, f"FETCH {_PAGE_ROWS} {name}", timeout=_PAGE_TIMEOUT_SECONDS)
    fetch_task = asyncio.create_task(fetch_page())

    async def iterate_pages() -> Pages:
        nonlocal fetch_task
        while rows := await fetch_task:
            fetch_task = asyncio.create_task(fetch_page())
            await asyncio.sleep(0)  # sends the FETCH, so that it overlaps the caller's processing
            yield rows

    try:
        yield iterate_pages()
    finally:
        await asyncio.gather(fetch_task, return_exceptions=True)
    await conn.execute(f"CLOSE {name}")
