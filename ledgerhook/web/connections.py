"""Limits on open connections, buffered bytes and the time to receive a request.

aiohttp limits each line and each body, but neither their total size nor their transfer time.
"""

import asyncio
import time
from functools import cache
from typing import Any

from aiohttp import web
from aiohttp.http import HttpProcessingError
from aiohttp.http_exceptions import LineTooLong
from aiohttp.streams import StreamReader
from aiohttp.typedefs import RawHeaders
from prometheus_client import Histogram

from ledgerhook.processor.base.errors import RequestError, UnavailableError
from ledgerhook.processor.base.settings import Settings
from ledgerhook.processor.infrastructure.http import MAX_HEADER_BYTES
from ledgerhook.processor.infrastructure.metrics import REQUESTS, SHED_REQUESTS
from ledgerhook.web.problems import build_problem_response, serialize_response

REQUEST_BUFFER_BYTES = 32 * 1024
"""Each request's own buffer quota, so that large requests cannot starve typical ones."""
_LINGER_SECONDS = 3


class RequestTimeoutError(RequestError):
    status = 408


class HeadersTooLargeError(RequestError):
    status = 431

    def __init__(self) -> None:
        super().__init__("headers_too_large", "The request line and headers are over 32 KiB.")


def build_overload_error() -> UnavailableError:
    return UnavailableError("overloaded", "The server has all that it can hold. Try again shortly.")


class ServerLoad:
    """The connections, requests and buffer bytes in use on one server."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.waiting_connections: dict[Connection, None] = {}
        """The connections without a complete request, oldest first."""
        self.request_count = 0
        self.free_buffer_bytes = settings.max_buffered_mib * 1024 * 1024
        self.lingering_count = 0
        self.fast_path_tasks: dict[Connection, asyncio.Task[None]] = {}
        """The in-flight requests that bypass aiohttp's request loop."""

    @property
    def is_full(self) -> bool:
        return self.request_count >= self.settings.max_requests

    async def expire_slow_senders(self) -> None:
        timeout_seconds = self.settings.request_timeout_seconds
        while True:
            await asyncio.sleep(min(1, timeout_seconds / 4))
            detail = f"The request took over {timeout_seconds:g} seconds to arrive."
            self.shed_incomplete_requests(
                RequestTimeoutError("request_too_slow", detail), timeout_seconds
            )

    def shed_incomplete_requests(self, error: RequestError, older_than_seconds: float = 0) -> None:
        cutoff = time.monotonic() - older_than_seconds
        for connection in [
            candidate
            for candidate in self.waiting_connections
            if candidate.buffered_bytes and candidate.started_at <= cutoff
        ]:
            connection.shed_request(error)


class Connection(web.RequestHandler):
    def __init__(self, load: ServerLoad, server: web.Server, **options: Any) -> None:
        super().__init__(server, loop=asyncio.get_running_loop(), **options)
        self.load = load
        self.started_at = 0.0
        self.buffered_bytes = 0
        """Bytes received for requests that have no response yet."""
        self.is_handling_request = False
        self._is_admitted = False
        self._deferred_error: RequestError | None = None
        """The response to the next pipelined request, sent after that of the admitted one."""

    @property
    def is_accepting_requests(self) -> bool:
        return self.transport is not None and self._deferred_error is None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        load = self.load
        load.waiting_connections[self] = None
        # Evict the oldest connection, so that idle and slow clients cannot block others.
        if len(load.waiting_connections) + load.request_count > load.settings.max_connections:
            oldest_connection = next(iter(load.waiting_connections))
            del load.waiting_connections[oldest_connection]
            if oldest_connection.started_at and not oldest_connection.buffered_bytes:
                oldest_connection.force_close()  # between requests, so no response is due
            else:
                oldest_connection.shed_request(build_overload_error())

    def data_received(self, data: bytes) -> None:
        if self._deferred_error:
            return
        if not self.buffered_bytes:
            self.started_at = time.monotonic()
        self._set_buffered_bytes(self.buffered_bytes + len(data))
        if self.buffered_bytes > REQUEST_BUFFER_BYTES and self.load.free_buffer_bytes < 0:
            self.shed_request(build_overload_error())
            return
        self.parse_data(data)
        if self.buffered_bytes > MAX_HEADER_BYTES and self._is_awaiting_headers():
            self.shed_request(HeadersTooLargeError())

    def handle_error(
        self,
        request: web.BaseRequest,
        status: int = 500,
        exc: BaseException | None = None,
        message: str | None = None,
    ) -> web.StreamResponse:
        """Replace aiohttp's response to a parser error, which quotes and logs the header."""
        if not isinstance(exc, HttpProcessingError):
            return super().handle_error(request, status, exc, message)
        if isinstance(exc, LineTooLong) or exc.message.startswith("Too many headers"):
            self.shed_request(HeadersTooLargeError())
        else:
            self.shed_request(RequestError("malformed_request", "The request is not valid HTTP."))
        return web.Response(status=status)

    def parse_data(self, data: bytes) -> None:
        super().data_received(data)

    def _is_awaiting_headers(self) -> bool:
        is_idle = self._waiter is not None and not self._waiter.done()
        return is_idle and not (self.is_handling_request or self._messages)

    def admit_request(self) -> None:
        """Count a fully received request as in flight, until `release_request`."""
        self.is_handling_request = self._is_admitted = True
        self.load.waiting_connections.pop(self, None)
        self.load.request_count += 1

    def release_request(self, route: str, status: int) -> None:
        self._is_admitted = False
        if self._deferred_error:  # the caller writes its response before it next suspends
            asyncio.get_running_loop().call_soon(self.shed_request, self._deferred_error)
        self.load.request_count -= 1
        _get_request_histogram(route, status).observe(time.monotonic() - self.started_at)

    def finish_request(self, headers: RawHeaders, body: StreamReader) -> None:
        self.is_handling_request = False
        if self.transport is None:
            self._set_buffered_bytes(0)
            return
        self.load.waiting_connections[self] = None
        if self._messages:  # pipelined requests are still buffered
            headers_bytes = sum(len(name) + len(value) for name, value in headers)
            self._set_buffered_bytes(self.buffered_bytes - headers_bytes - body.total_bytes)
            self.started_at = time.monotonic()
        else:
            self._set_buffered_bytes(0)

    def connection_lost(self, exc: BaseException | None) -> None:
        self.load.waiting_connections.pop(self, None)
        # A running handler outlives the connection and still references the body.
        if not self.is_handling_request:
            self._set_buffered_bytes(0)
        super().connection_lost(exc)

    def shed_request(self, error: RequestError) -> None:
        """Send `error` after any admitted request's response, and detach aiohttp's transport."""
        if self._is_admitted:
            self._deferred_error = error
            return
        transport, self.transport = self.transport, None
        self.load.waiting_connections.pop(self, None)
        if transport is not None and not transport.is_closing():
            asyncio.get_running_loop().call_soon(self.connection_lost, None)
            SHED_REQUESTS.labels(error.code).inc()
            _LingeringProtocol(self.load, transport).send_error(error)

    def _set_buffered_bytes(self, buffered_bytes: int) -> None:
        if buffered_bytes > REQUEST_BUFFER_BYTES or self.buffered_bytes > REQUEST_BUFFER_BYTES:
            delta_bytes = max(buffered_bytes, REQUEST_BUFFER_BYTES) - max(
                self.buffered_bytes, REQUEST_BUFFER_BYTES
            )
            self.load.free_buffer_bytes -= delta_bytes
        self.buffered_bytes = buffered_bytes


@cache
def _get_request_histogram(route: str, status: int) -> Histogram:
    return REQUESTS.labels(route, status)


class _LingeringProtocol(asyncio.Protocol):
    """Discards further input: closing with unread bytes sends a reset, which loses the response."""

    def __init__(self, load: ServerLoad, transport: asyncio.Transport) -> None:
        self._load = load
        self._transport = transport
        linger_seconds = (
            _LINGER_SECONDS if load.lingering_count < load.settings.max_connections else 0
        )
        self._timer = asyncio.get_running_loop().call_later(linger_seconds, transport.abort)
        load.lingering_count += 1
        transport.set_protocol(self)
        transport.resume_reading()

    def send_error(self, error: RequestError) -> None:
        response = build_problem_response(error.status, error.code, error.detail)
        response.headers["Connection"] = "close"
        self._transport.write(serialize_response(response))

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        self._load.lingering_count -= 1
