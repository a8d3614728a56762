"""The database interface of the application: commands, snapshot reads and plain queries."""

import asyncio
import random
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager, suppress
from datetime import UTC, datetime
from functools import partial
from itertools import batched
from typing import Any, cast

import asyncpg

from ledgerhook.processor.base.encryption import Cipher
from ledgerhook.processor.base.errors import UnavailableError
from ledgerhook.processor.base.logs import describe_error, log, log_writer
from ledgerhook.processor.base.settings import Settings
from ledgerhook.processor.infrastructure.db.batch_loader import load_pending_keys
from ledgerhook.processor.infrastructure.db.batch_writer import write_changes
from ledgerhook.processor.infrastructure.db.batcher import (
    MAX_BATCH_SIZE,
    Batcher,
    run_batch_with_bisection,
)
from ledgerhook.processor.infrastructure.db.connector import CONNECT_TIMEOUT_SECONDS
from ledgerhook.processor.infrastructure.db.errors import (
    BeginTimeoutError,
    DatabaseUnavailableError,
    ReplicationTimeoutError,
    is_transient,
)
from ledgerhook.processor.infrastructure.db.pool import Connection, Pool, terminate_connection
from ledgerhook.processor.infrastructure.db.tracer import Tracer
from ledgerhook.processor.infrastructure.db.unit_of_work import (
    Command,
    LockConflict,
    LogLine,
    NotLoaded,
    UnitOfWork,
)
from ledgerhook.sql import load_queries

type CommandCollector = Callable[[Connection, UnitOfWork], Awaitable[Sequence[Command[Any]]]]
type AfterWrite = Callable[[Connection, UnitOfWork], Awaitable[None]]


MAX_LOAD_ROUNDS = 100
LOCK_TIMEOUT_SECONDS = 15
AUTOCOMMIT_TIMEOUT_SECONDS = 10
PROBE_TIMEOUT_SECONDS = 3
DISK_FULL_REPORT_SECONDS = 5
_MAX_ATTEMPTS = 3


class LockConflictError(Exception):
    """The result of a command that needed a lock held by another transaction."""


class Database:
    def __init__(self, pool: Pool, settings: Settings, cipher: Cipher) -> None:
        self.pool = pool
        self.settings = settings
        self.cipher = cipher
        self.clock: Callable[[], datetime] = partial(datetime.now, UTC)
        self.after_write: list[AfterWrite] = []
        """Callbacks that run SQL after a batch's rows are written and before it commits."""
        self.on_commit: list[Callable[[UnitOfWork], None]] = [_write_log_lines]
        self.tracer: Tracer | None = None
        self._batcher: Batcher[Command[Any], Any] = Batcher(self.commit_batch)
        self._probe: asyncio.Task[bool] | None = None
        self._disk_full_until = 0.0

    # The write path

    async def commit_command[T](self, command: Command[T], *, separate_batch: bool = False) -> T:
        """Commit `command` in a batch with this process's other pending commands.

        Set `separate_batch` for a command so large that it would delay that batch.
        """
        if self.tracer:
            command = self.tracer.trace_command(command)
        batcher = Batcher[Command[Any], Any](self.commit_batch) if separate_batch else self._batcher
        loop = asyncio.get_running_loop()
        deadline, backoff_seconds = loop.time() + LOCK_TIMEOUT_SECONDS, 0.004
        has_retried_insert = False
        while loop.time() < deadline:
            try:
                return cast(T, await batcher.submit_item(command))
            except LockConflictError:
                await asyncio.sleep(backoff_seconds * (0.5 + random.random()))
                backoff_seconds = min(2 * backoff_seconds, 0.1)
            except asyncpg.UniqueViolationError:
                # Another transaction inserted the row first; one retry will load it.
                if has_retried_insert:
                    raise
                has_retried_insert = True
        raise UnavailableError("busy", "Another change to the same records is running. Try again.")

    async def commit_commands(self, commands: Sequence[Command[Any]]) -> list[Any]:
        """Commit `commands` in dedicated batches. Exceptions are returned as results."""
        if self.tracer:
            commands = list(map(self.tracer.trace_command, commands))
        results: list[Any] = []
        for batch in batched(commands, MAX_BATCH_SIZE, strict=False):
            results += await run_batch_with_bisection(self.commit_batch, list(batch))
        return results

    async def commit_batch(self, commands: Sequence[Command[Any]]) -> list[Any]:
        async def get_commands(_conn: Connection, _uow: UnitOfWork) -> Sequence[Command[Any]]:
            return commands

        return await self.commit_collected_batch(get_commands)

    async def commit_collected_batch(
        self, collect_commands: CommandCollector, begin_query: str = "begin_write"
    ) -> list[Any]:
        """In one transaction, call `collect_commands`, then lock, load, execute and write."""

        async def execute_batch(conn: Connection) -> tuple[UnitOfWork, list[Any]]:
            uow = UnitOfWork(self.clock(), self.settings, self.cipher, takes_locks=True)
            results = await execute_commands(conn, uow, await collect_commands(conn, uow))
            await write_changes(conn, uow.identity_map)
            for callback in self.after_write:
                await callback(conn, uow)
            return uow, results

        uow, results = await self.run_transaction(execute_batch, begin_query)
        for listener in self.on_commit:
            try:
                listener(uow)
            except Exception:  # raising would make the caller run the committed batch again
                log.exception("commit_listener_failed")
        return results

    async def run_transaction[T](
        self, callback: Callable[[Connection], Awaitable[T]], begin_query: str = "begin_write"
    ) -> T:
        """Run `callback` in a transaction, retrying after a deadlock or a lost connection.

        A connection lost during COMMIT leaves the outcome unknown, so `callback` must be
        idempotent.
        """
        return await self._run_with_retries(partial(self.open_transaction, begin_query), callback)

    async def execute_bulk_write(self, sql: str, *arguments: Any) -> list[asyncpg.Record]:
        """Commit one idempotent statement that can change many rows."""
        return await self.run_transaction(
            lambda conn: conn.fetch(sql, *arguments), "begin_long_write"
        )

    async def execute_autocommit(self, sql: str, *arguments: Any) -> list[asyncpg.Record]:
        """Run one short, idempotent statement as its own transaction, in a single round trip.

        A statement whose write must survive a crash calls `require_durable_commit()`.
        """

        async def execute_statement(conn: Connection) -> list[asyncpg.Record]:
            with _require_replication(conn):
                return await conn.fetch(sql, *arguments, timeout=AUTOCOMMIT_TIMEOUT_SECONDS)

        try:
            return await self._run_with_retries(self.acquire_connection, execute_statement)
        except DatabaseUnavailableError as error:
            if not isinstance(error.__cause__, asyncpg.SerializationError):
                raise
        # Only a transaction can override the database's default isolation level behind a pooler.
        return await self.run_transaction(lambda conn: conn.fetch(sql, *arguments))

    async def wait_for_replication(self) -> None:
        """Wait until the synchronous standbys, if any, have every commit that is visible now.

        A commit whose own wait was interrupted is visible, although a failover would lose it.
        """
        await self.execute_autocommit(load_queries("db")["wait_for_replication"])

    async def is_writable(self) -> bool:
        """Return whether a durable write commits in time. Concurrent callers share one write."""

        async def attempt_write() -> bool:
            with suppress(DatabaseUnavailableError):
                await self.run_transaction(
                    lambda conn: conn.execute(load_queries("db")["allocate_disk_space"])
                )
                return self._disk_full_until < time.monotonic()
            return False

        if self._probe is None or self._probe.done():
            self._probe = asyncio.create_task(attempt_write())
        finished_probes, _ = await asyncio.wait([self._probe], timeout=PROBE_TIMEOUT_SECONDS)
        return any(probe.result() for probe in finished_probes)

    async def _run_with_retries[T](
        self,
        open_connection: Callable[[], AbstractAsyncContextManager[Connection]],
        callback: Callable[[Connection], Awaitable[T]],
    ) -> T:
        for _ in range(_MAX_ATTEMPTS - 1):
            try:
                async with open_connection() as conn:
                    return await callback(conn)
            except DatabaseUnavailableError as error:
                cause = error.__cause__
                if isinstance(cause, TimeoutError) and not isinstance(cause, BeginTimeoutError):
                    raise
        async with open_connection() as conn:
            return await callback(conn)

    # Reading

    async def read_snapshot[T](self, command: Command[T]) -> T:
        """Run the read-only `command` against one snapshot, without locks."""
        results = await self.run_transaction(
            lambda conn: self.read_in_transaction(conn, self.create_read_only_uow(), [command]),
            "begin_lookup",
        )
        return results[0]

    def create_read_only_uow(self) -> UnitOfWork:
        return UnitOfWork(self.clock(), self.settings, self.cipher, takes_locks=False)

    async def read_in_transaction[T](
        self, conn: Connection, uow: UnitOfWork, commands: Sequence[Command[T]]
    ) -> list[T]:
        results = await execute_commands(conn, uow, commands)
        for result in results:
            if isinstance(result, Exception):
                raise result
        return results

    async def fetch_rows(self, sql: str, *arguments: Any) -> list[asyncpg.Record]:
        return await self.run_transaction(lambda conn: conn.fetch(sql, *arguments), "begin_report")

    # Connections

    @asynccontextmanager
    async def open_transaction(self, begin_query: str = "begin_write") -> AsyncIterator[Connection]:
        """Open a transaction with `begin_query`, a `begin_*` name in `sql/queries/db.sql`."""
        async with self.acquire_connection() as conn:
            try:
                await begin_transaction(conn, begin_query)
                yield conn
            except asyncpg.ReadOnlySQLTransactionError:
                raise  # the pool closes the connection
            except Exception:
                with suppress(Exception):
                    await conn.execute("ROLLBACK", timeout=1)
                raise
            with _require_replication(conn):
                await conn.execute("COMMIT")

    @asynccontextmanager
    async def acquire_connection(self) -> AsyncIterator[Connection]:
        try:
            async with self.pool.acquire() as conn:
                yield conn
        except Exception as error:
            if not is_transient(error):
                raise
            if isinstance(error, asyncpg.DiskFullError):
                self._disk_full_until = time.monotonic() + DISK_FULL_REPORT_SECONDS
            log.warning("database_unavailable", error=describe_error(error))
            raise DatabaseUnavailableError from error


async def begin_transaction(conn: Connection, begin_query: str) -> None:
    sql = load_queries("db")
    names = ["begin_claim", begin_query] if begin_query == "begin_write" else [begin_query]
    try:
        await conn.execute(
            ";\n".join(sql[name] for name in (*names, "override_defaults")),
            timeout=CONNECT_TIMEOUT_SECONDS,
        )
    except TimeoutError:
        terminate_connection(conn)  # cancelling the query would cost another timeout
        raise BeginTimeoutError from None


@contextmanager
def _require_replication(conn: Connection) -> Iterator[None]:
    """Raise if the block's commit stopped waiting for a standby: PostgreSQL reports success."""
    source_functions = []

    def record_message(_conn: object, message: Any) -> None:
        source_functions.append(message.server_source_function)

    conn.add_log_listener(record_message)
    try:
        yield
    finally:
        with suppress(asyncpg.InterfaceError):  # raised if `conn` is closed
            conn.remove_log_listener(record_message)
    if "SyncRepWaitForLSN" in source_functions:
        raise ReplicationTimeoutError


async def execute_commands(
    conn: Connection, uow: UnitOfWork, commands: Sequence[Command[Any]]
) -> list[Any]:
    """Run `commands` to completion in some serial order. One that raises is rolled back."""
    results: list[Any] = [None] * len(commands)
    pending_commands = list(enumerate(commands))
    for _ in range(MAX_LOAD_ROUNDS):
        await load_pending_keys(conn, uow)
        blocked_commands = []
        for index, command in pending_commands:
            savepoint = uow.identity_map.create_savepoint()
            try:
                results[index] = command(uow)
                continue
            except NotLoaded:
                blocked_commands.append((index, command))
            except LockConflict:
                results[index] = LockConflictError()
            except Exception as error:
                results[index] = error
            uow.identity_map.rollback_to_savepoint(savepoint)
        if not blocked_commands:
            return results
        pending_commands = blocked_commands
    raise RuntimeError(f"a command still requests unloaded keys after {MAX_LOAD_ROUNDS} rounds")


def _write_log_lines(uow: UnitOfWork) -> None:
    logger = log.bind()
    with log_writer.buffer_writes():
        for line in uow.identity_map.list_changed_rows(LogLine):
            getattr(logger, line.level)(line.event, **line.fields)
