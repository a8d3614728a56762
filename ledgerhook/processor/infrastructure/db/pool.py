"""The connection pool, which replaces connections that are read-only or unresponsive."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

import asyncpg
import msgspec
from asyncpg.pool import PoolConnectionProxy

from ledgerhook.processor.base.errors import SetupError
from ledgerhook.processor.base.settings import Settings
from ledgerhook.processor.infrastructure.db.connector import CONNECT_TIMEOUT_SECONDS, Connector
from ledgerhook.processor.infrastructure.db.errors import CONNECTION_ERRORS, summarize_error
from ledgerhook.processor.infrastructure.db.watchdog import Watchdog

type Connection = asyncpg.Connection[Any] | PoolConnectionProxy[Any]

COMMAND_TIMEOUT_SECONDS = 30


class Pool:
    def __init__(self, connector: Connector, max_size: int, *, caches_statements: bool) -> None:
        async def open_connection(*_arguments: Any, **options: Any) -> asyncpg.Connection[Any]:
            return await connector.open_connection(**options)

        self._connections: list[asyncpg.Connection[Any]] = []
        self._acquired_pids: set[int] = set()
        self.may_replicate_synchronously = True
        """False while the watchdog finds `synchronous_standby_names` empty."""
        self._pool = asyncpg.create_pool(
            min_size=0,
            max_size=max_size,
            command_timeout=COMMAND_TIMEOUT_SECONDS,
            # With no cache, asyncpg parses and executes a statement in one exchange, so a pooler
            # cannot separate the two steps, even outside a transaction.
            statement_cache_size=256 if caches_statements else 0,
            max_cacheable_statement_size=0,
            connect=open_connection,
            init=self._initialize_connection,
            reset=_skip_reset,
        )

    async def __aenter__(self) -> None:
        await self._pool

    async def __aexit__(self, *_error: object) -> None:
        self._pool.terminate()

    def set_synchronous_replication(self, is_enabled: bool) -> None:
        self.may_replicate_synchronously = is_enabled

    def list_connections(self) -> list[asyncpg.Connection[Any]]:
        return [conn for conn in self._connections if not conn.is_closed()]

    @asynccontextmanager
    async def acquire(self) -> AsyncIterator[Connection]:
        async with self._pool.acquire(timeout=CONNECT_TIMEOUT_SECONDS) as conn:
            self._acquired_pids.add(pid := conn.get_server_pid())
            try:
                yield conn
            except asyncpg.ReadOnlySQLTransactionError:
                # A session stays read-only after its cause has ended. A pooler closes its own
                # connection to the server only if the client disconnects inside a transaction.
                with suppress(*CONNECTION_ERRORS):
                    await conn.execute("BEGIN", timeout=1)
                terminate_connection(conn)
                self._terminate_idle_connections()
                raise
            except TimeoutError:
                self._terminate_idle_connections()  # or each could cost another timeout
                raise
            finally:
                self._acquired_pids.discard(pid)

    def _terminate_idle_connections(self) -> None:
        for conn in self.list_connections():
            if conn.get_server_pid() not in self._acquired_pids:
                conn.terminate()

    async def _initialize_connection(self, conn: asyncpg.Connection[Any]) -> None:
        for name in ("json", "jsonb"):
            await conn.set_type_codec(
                name,
                schema="pg_catalog",
                encoder=lambda value: msgspec.json.encode(value).decode(),
                decoder=msgspec.json.decode,
            )
        self._connections = [*self.list_connections(), conn]


def terminate_connection(conn: Connection) -> None:
    with suppress(asyncpg.InterfaceError):  # raised if `conn` is closed already
        conn.terminate()


async def _skip_reset(_conn: Connection) -> None:
    """Skip asyncpg's reset query on release, because no code sets session state."""


async def _open_first_connection(url: str) -> tuple[Connector, asyncpg.Connection[Any], bool]:
    """Return a connector for `url`, a connection, and whether that is direct, with no pooler."""
    try:
        connector = Connector(url)
        timeout_seconds = connector.startup_timeout_seconds
        conn = await connector.open_connection(timeout=timeout_seconds)
        # A pooler reports a synthetic process id in the connection handshake.
        pid = await conn.fetchval("SELECT pg_backend_pid()", timeout=COMMAND_TIMEOUT_SECONDS)
    except (*CONNECTION_ERRORS, ValueError, OverflowError) as error:
        if not isinstance(error, CONNECTION_ERRORS):  # its message can quote the password
            raise SetupError("DATABASE_URL is not a valid PostgreSQL URL") from None
        reason = summarize_error(error)
        if isinstance(error, FileNotFoundError):
            reason += " (the socket, sslrootcert, sslcert or sslkey)"
        if connector.requires_channel_binding:
            reason += " (channel_binding=require is enforced as sslmode=verify-full)"
        raise SetupError(f"cannot reach PostgreSQL at DATABASE_URL: {reason}") from None
    return connector, conn, pid == conn.get_server_pid()


@asynccontextmanager
async def open_pool(settings: Settings) -> AsyncIterator[Pool]:
    connector, conn, is_direct = await _open_first_connection(
        settings.database_url.get_secret_value()
    )
    pool = Pool(
        connector,
        max(2, settings.database_connections - 1),  # the watchdog has the other one
        # Behind a pooler, a statement name can be undefined or refer to another client's statement.
        caches_statements={"auto": is_direct, "on": True, "off": False}[
            settings.prepared_statements
        ],
    )
    watchdog = Watchdog(
        connector,
        conn,
        pool.list_connections,
        pool.set_synchronous_replication,
        is_direct=is_direct,
    )
    watchdog_task = asyncio.create_task(watchdog.run_checks())
    try:
        async with pool:
            yield pool
    finally:
        watchdog_task.cancel()
        watchdog.close_connection()
