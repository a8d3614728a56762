"""A PostgreSQL proxy that closes, drops or interrupts connections at chosen protocol messages."""

import asyncio
import enum
import re
from collections.abc import Callable
from dataclasses import dataclass

COMMIT_MESSAGE = b"Q\x00\x00\x00\x0bCOMMIT\x00"
READY_IDLE_MESSAGE = b"Z\x00\x00\x00\x05I"
"""The ReadyForQuery message that ends a response when no transaction is open."""
FINANCIAL_ID_PATTERN = re.compile(rb"txn_|ref_")
WEBHOOK_ID_PREFIX = b"whk_"
SYNC_MESSAGE = b"S\x00\x00\x00\x04"
KEEPALIVE_TIMEOUT_SECONDS = 60
"""When the server's side of a dropped connection is closed, as TCP keepalive would close it."""


class DisconnectPoint(enum.Enum):
    BEFORE_COMMIT = "the server never receives the COMMIT of a ledger transaction or a refund"
    AFTER_COMMIT = "the server commits either, and the client receives no response"
    AFTER_WEBHOOK_INSERT = "the server stores webhooks, and the client receives no response"


@dataclass
class Breakpoint:
    """Suspends a process when the server has received only part of one of its statements."""

    suspend_process: Callable[[], None]
    is_financial_write_required: bool
    connection: _ClientProtocol | None = None
    """The interrupted connection, once the breakpoint has been hit."""


class DatabaseProxy:
    """Listens on Unix sockets, like the server, because the database uses trust authentication."""

    def __init__(self, server_path, rng):
        self.server_path = server_path
        self.disconnect_point = None
        self.disconnect_count = 0
        self.connections = set()
        self.breakpoints = {}
        """By process name."""
        self._rng = rng

    async def start_server(self, path, process_name):
        loop = asyncio.get_running_loop()
        return await loop.create_unix_server(lambda: _ClientProtocol(self, process_name), str(path))

    def close_connections(self):
        for connection in list(self.connections):
            connection.transport.close()

    def drop_connections(self):
        """Discard all further traffic on established connections, and return their count."""
        connections = [connection for connection in self.connections if connection.peer]
        for connection in connections:
            self.connections.remove(connection)
            connection.is_dropped = connection.peer.is_dropped = True
            asyncio.get_running_loop().call_later(
                KEEPALIVE_TIMEOUT_SECONDS, connection.peer.transport.close
            )
        return len(connections)

    def sample_breakpoint_offset(self, connection, data):
        """Return the offset in `data` at which `connection` hit a breakpoint, or None."""
        breakpoint_ = self.breakpoints.get(connection.process_name)
        if (
            breakpoint_ is None
            or breakpoint_.connection
            or (breakpoint_.is_financial_write_required and not FINANCIAL_ID_PATTERN.search(data))
            or self._rng.random() < 0.8
        ):
            return None
        breakpoint_.connection = connection
        breakpoint_.suspend_process()
        # Without its Sync message, a statement is executed and its session remains active.
        return self._rng.choice((self._rng.randrange(len(data)), len(data) - len(SYNC_MESSAGE)))

    def sample_disconnect(self, disconnect_point):
        is_selected = self.disconnect_point is disconnect_point and self._rng.random() < 0.6
        self.disconnect_count += is_selected
        return is_selected


class _ProxyProtocol(asyncio.Protocol):
    transport = peer = None
    is_dropped = False

    def connection_made(self, transport):
        self.transport = transport

    def connection_lost(self, error):
        if self.peer and not self.is_dropped:
            self.peer.transport.close()

    def forward_data(self, data):
        if not self.peer.transport.is_closing():
            self.peer.transport.write(data)


class _ClientProtocol(_ProxyProtocol):
    def __init__(self, proxy, process_name):
        self.proxy, self.process_name = proxy, process_name
        self.is_idle = True
        self.has_financial_write = self.has_webhook_insert = False
        self._pending_data = bytearray()
        """Data that waits for the upstream connection or a breakpoint; None while forwarding."""

    def connection_made(self, transport):
        super().connection_made(transport)
        self.proxy.connections.add(self)
        self._connect_task = asyncio.create_task(self._connect_upstream())

    def connection_lost(self, error):
        super().connection_lost(error)
        self.proxy.connections.discard(self)

    def resume_forwarding(self):
        pending_data, self._pending_data = self._pending_data, None
        self.forward_data(bytes(pending_data))

    async def _connect_upstream(self):
        try:
            _, self.peer = await asyncio.get_running_loop().create_unix_connection(
                lambda: _ServerProtocol(self), str(self.proxy.server_path)
            )
        except OSError:
            self.transport.close()
            return
        if self.transport.is_closing():
            self.peer.transport.close()
        self.resume_forwarding()

    def data_received(self, data):
        if self.is_dropped:
            return
        if self._pending_data is not None:
            self._pending_data += data
            return
        if (offset := self.proxy.sample_breakpoint_offset(self, data)) is not None:
            self.forward_data(data[:offset])
            self._pending_data = bytearray(data[offset:])
            return
        if self.proxy.disconnect_point:
            if self.is_idle:
                self.has_webhook_insert |= WEBHOOK_ID_PREFIX in data
            else:
                self.has_financial_write |= bool(FINANCIAL_ID_PATTERN.search(data))
            if (
                data == COMMIT_MESSAGE
                and self.has_financial_write
                and self.proxy.sample_disconnect(DisconnectPoint.BEFORE_COMMIT)
            ):
                self.transport.close()
                return
        self.forward_data(data)


class _ServerProtocol(_ProxyProtocol):
    def __init__(self, client):
        self.peer = client

    def data_received(self, data):
        if self.is_dropped:
            return
        client, proxy = self.peer, self.peer.proxy
        client.is_idle = data.endswith(READY_IDLE_MESSAGE)
        if client.is_idle:
            is_committed = client.has_financial_write and b"COMMIT\x00" in data
            if (is_committed and proxy.sample_disconnect(DisconnectPoint.AFTER_COMMIT)) or (
                client.has_webhook_insert
                and proxy.sample_disconnect(DisconnectPoint.AFTER_WEBHOOK_INSERT)
            ):
                self.transport.close()
                return
            client.has_financial_write = client.has_webhook_insert = False
        self.forward_data(data)
