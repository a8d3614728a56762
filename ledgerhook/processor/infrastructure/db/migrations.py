"""Applies migrations, and rejects a database whose schema is outdated."""

import asyncio
import hashlib
import re
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from pathlib import Path

import asyncpg

from ledgerhook.processor.base.errors import SetupError
from ledgerhook.processor.base.logs import log
from ledgerhook.processor.infrastructure.db.database import Database, begin_transaction
from ledgerhook.processor.infrastructure.db.errors import translate_setup_errors
from ledgerhook.processor.infrastructure.db.pool import Connection
from ledgerhook.sql import SQL_DIRECTORY, load_queries

MIGRATIONS = {path.stem: path for path in sorted((SQL_DIRECTORY / "migrations").glob("*.sql"))}
_STATEMENT_TIMEOUT_SECONDS = 86_400
_RETRY_INTERVAL_SECONDS = 1
# Only these statements run outside a transaction: they can be repeated, and their locks block
# neither reads nor writes.
_CONCURRENT_INDEX_STATEMENT = re.compile(
    r"^(?:CREATE|CREATE UNIQUE|DROP) INDEX CONCURRENTLY IF (?:NOT )?EXISTS (\w+)", re.MULTILINE
)


async def apply_migrations(
    db: Database, migrations: Mapping[str, Path] = MIGRATIONS, *, retry_timeout_seconds: float = 300
) -> list[str]:
    """Apply each missing migration and return their names. Concurrent runs are serialized.

    A migration that cannot get a table's lock is retried for `retry_timeout_seconds`.
    """
    # Text mode reads CRLF as LF, so a checksum does not depend on the checkout's line endings.
    scripts = {name: path.read_text(encoding="utf-8") for name, path in migrations.items()}
    with translate_setup_errors():
        return await _apply_missing_scripts(db, scripts, retry_timeout_seconds)


async def _apply_missing_scripts(
    db: Database, scripts: Mapping[str, str], retry_timeout_seconds: float
) -> list[str]:
    async with _hold_migration_lock(db), db.acquire_connection() as conn:
        await _check_encoding(conn)
        await conn.execute(load_queries("db")["prepare_migrations"])
        rows = await conn.fetch(load_queries("db")["list_migration_checksums"])
        checksums = {row["name"]: row["checksum"] for row in rows}
        for name, script in scripts.items():
            if checksums.get(name) not in (None, _compute_checksum(script)):
                raise SetupError(
                    f"migration {name} was edited after it was applied: restore the file, and"
                    " put the change in a new migration"
                )
        if checksums:
            await _check_mode(conn, db)
        missing_names = [name for name in scripts if name not in checksums]
        for name in missing_names:
            await _apply_with_retries(conn, db, name, scripts[name], retry_timeout_seconds)
    return missing_names


async def require_current_schema(db: Database) -> None:
    async with db.open_transaction("begin_report") as conn:
        try:
            applied_names = {
                name for (name,) in await conn.fetch(load_queries("db")["list_applied_migrations"])
            }
        except asyncpg.UndefinedTableError:
            applied_names = set()
        if MIGRATIONS.keys() - applied_names:
            raise SetupError("the database schema is not up to date: run `ledgerhook migrate`")
        await _check_mode(conn, db)


def _compute_checksum(script: str) -> str:
    return hashlib.sha256(script.encode()).hexdigest()


@asynccontextmanager
async def _hold_migration_lock(db: Database) -> AsyncIterator[None]:
    """Hold the migration lock in a separate transaction, which a pooler keeps on one connection.

    A concurrent index build waits for every older snapshot. So the holder must keep none, and
    other runs must poll: a statement that waited for the lock would keep one, and deadlock.
    """
    while True:
        async with db.open_transaction("begin_migration") as conn:
            if await conn.fetchval(load_queries("db")["try_migration_lock"]):
                # As a simple query, this also closes the previous query's portal and snapshot.
                await conn.execute(load_queries("db")["disable_idle_timeout"])
                yield
                return
        await asyncio.sleep(_RETRY_INTERVAL_SECONDS)


async def _apply_with_retries(
    conn: Connection, db: Database, name: str, script: str, timeout_seconds: float
) -> None:
    deadline = time.monotonic() + timeout_seconds
    while True:
        try:
            return await _apply_migration(conn, db, name, script)
        except asyncpg.LockNotAvailableError, asyncpg.DeadlockDetectedError:
            if time.monotonic() >= deadline:
                raise SetupError(
                    f"migration {name} did not get its locks in {timeout_seconds:g} s: run"
                    " `ledgerhook migrate` again after the backup, vacuum or long transaction"
                    " that holds them has ended"
                ) from None
        except asyncpg.PostgresError as error:
            raise SetupError(f"migration {name} failed: {error.args[0]}") from error
        log.warning("migration_blocked", migration=name)
        await asyncio.sleep(_RETRY_INTERVAL_SECONDS)


async def _apply_migration(conn: Connection, db: Database, name: str, script: str) -> None:
    sql, index_statement = load_queries("db"), _CONCURRENT_INDEX_STATEMENT.search(script)
    if index_statement:
        await _run_index_statement(conn, script, index_name=index_statement[1])
    try:
        await begin_transaction(conn, "begin_migration")
        if not index_statement:
            await conn.execute(script, timeout=_STATEMENT_TIMEOUT_SECONDS)
        await conn.execute(sql["record_migration"], name, _compute_checksum(script))
        await conn.execute(sql["insert_mode"], db.settings.mode)
    except asyncpg.PostgresError:
        await conn.execute("ROLLBACK")
        raise
    await conn.execute("COMMIT", timeout=_STATEMENT_TIMEOUT_SECONDS)


async def _run_index_statement(conn: Connection, script: str, index_name: str) -> None:
    sql = load_queries("db")
    await conn.execute(sql["disable_session_timeouts"])
    try:
        # An interrupted build leaves an invalid index, which IF NOT EXISTS would accept.
        if await conn.fetchval(sql["is_index_invalid"], index_name):
            drop_statement = f"DROP INDEX CONCURRENTLY {index_name}"
            await conn.execute(drop_statement, timeout=_STATEMENT_TIMEOUT_SECONDS)
        await conn.execute(script, timeout=_STATEMENT_TIMEOUT_SECONDS)
    finally:
        await conn.execute(sql["reset_session_timeouts"])


async def _check_encoding(conn: Connection) -> None:
    encoding, is_installed = (await conn.fetch(load_queries("db")["get_encoding"]))[0]
    # SQL_ASCII stores UTF-8 unchanged, so an existing installation can keep it.
    if encoding != "UTF8" and not (encoding == "SQL_ASCII" and is_installed):
        raise SetupError(
            f"the database's encoding is {encoding}, which cannot store all text: use one created"
            " with ENCODING 'UTF8', and move any data to it with pg_dump and pg_restore"
        )


async def _check_mode(conn: Connection, db: Database) -> None:
    mode = await conn.fetchval(load_queries("db")["get_mode"])
    if mode != db.settings.mode:
        raise SetupError(f"this is a {mode} database, but LEDGERHOOK_MODE is {db.settings.mode}")
