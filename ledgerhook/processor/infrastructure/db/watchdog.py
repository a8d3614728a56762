"""Ends the connections whose other side has stopped responding, in both directions.

A query's timeout cannot do that: it must allow for slow queries, and a frozen client enforces none.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import asyncpg

from ledgerhook.processor.base.logs import log
from ledgerhook.processor.infrastructure.db.connector import APPLICATION_NAME, Connector
from ledgerhook.processor.infrastructure.db.errors import CONNECTION_ERRORS
from ledgerhook.sql import load_queries

CHECK_INTERVAL_SECONDS = 1.0
RESPONSE_TIMEOUT_SECONDS = 3.0
FROZEN_CLIENT_TIMEOUT_SECONDS = 10.0

type _Connection = asyncpg.Connection[Any]


class Watchdog:
    """Uses a connection of its own, which is as old as the pool's and so fails when they do."""

    def __init__(
        self,
        connector: Connector,
        conn: _Connection,
        list_connections: Callable[[], list[_Connection]],
        set_synchronous_replication: Callable[[bool], None],
        *,
        is_direct: bool,
    ) -> None:
        self._connector = connector
        self._conn = conn
        self._list_connections = list_connections
        self._set_synchronous_replication = set_synchronous_replication
        self._is_direct = is_direct
        """False behind a pooler, where a connection has no server process of its own."""
        self._stalled_pids: list[int] = []

    async def run_checks(self) -> None:
        while True:
            await asyncio.sleep(CHECK_INTERVAL_SECONDS)
            with suppress(*CONNECTION_ERRORS):
                await self._check_connections()

    def close_connection(self) -> None:
        self._conn.terminate()

    async def _check_connections(self) -> None:
        connections = self._list_connections()
        check = asyncio.create_task(self._inspect_sessions(self._conn, connections))
        try:
            await asyncio.wait([check], timeout=RESPONSE_TIMEOUT_SECONDS)
            if check.done() and not check.exception() and not check.result():
                return
            # Only a new connection can tell dead connections from a slow or unreachable server.
            new_conn, lost_connections = await self._reconnect(connections)
            if not check.done():
                lost_connections = connections
            self._conn.terminate()
            self._conn = new_conn
        finally:
            if not check.cancel():
                check.exception()  # marks it as retrieved
        if lost_connections := [conn for conn in lost_connections if not conn.is_closed()]:
            log.warning("database_connections_lost", connection_count=len(lost_connections))
        for conn in lost_connections:
            conn.terminate()

    async def _reconnect(
        self, connections: list[_Connection]
    ) -> tuple[_Connection, list[_Connection]]:
        """Retry until a new connection responds. Return it, and the lost `connections`."""
        while True:
            with suppress(*CONNECTION_ERRORS):
                conn = await self._connector.open_connection()
                try:
                    async with asyncio.timeout(RESPONSE_TIMEOUT_SECONDS):
                        return conn, await self._inspect_sessions(conn, connections)
                except BaseException:
                    conn.terminate()
                    raise
            await asyncio.sleep(CHECK_INTERVAL_SECONDS)

    async def _inspect_sessions(
        self, conn: _Connection, connections: list[_Connection]
    ) -> list[_Connection]:
        """End frozen clients' sessions, and return the `connections` that have no session."""
        pids = {other.get_server_pid(): other for other in connections if not other.is_closed()}
        (row,) = await conn.fetch(
            load_queries("db")["inspect_sessions"],
            APPLICATION_NAME,
            self._stalled_pids,
            FROZEN_CLIENT_TIMEOUT_SECONDS,
        )
        session_pids, self._stalled_pids, terminated_pids, is_standby, is_synchronous = row
        self._set_synchronous_replication(is_synchronous)
        for pid in terminated_pids:
            log.warning("frozen_session_terminated", backend_pid=pid)
        if is_standby:  # one address can serve several, so a session may be on another
            self._conn.terminate()  # the next check reconnects, and so follows a failover
            return []
        return [pids[pid] for pid in pids.keys() - session_pids] if self._is_direct else []
