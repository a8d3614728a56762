"""An HTTP load generator with low overhead, because it shares CPU cores with the servers.

Requests are serialized in advance and sent over keep-alive connections, without pipelining.
"""

import asyncio
import json
import re
import time
from collections import deque
from dataclasses import dataclass

import uvloop

DEFAULT_CONNECTION_COUNT = 64
STALL_TIMEOUT_SECONDS = 60
CONTENT_LENGTH_PATTERN = re.compile(rb"\r\ncontent-length: *(\d+)", re.IGNORECASE)


class BenchmarkError(Exception):
    """The measured operation failed, so there is no measurement to report."""


def render_request(method, path, body=b"", headers=None):
    """Serialize an HTTP request. A `body` that is not bytes is encoded as JSON."""
    if not isinstance(body, bytes):
        body = json.dumps(body).encode()
    header_fields = {"Host": "127.0.0.1", "Content-Type": "application/json", **(headers or {})}
    header_block = "".join(f"{name}: {value}\r\n" for name, value in header_fields.items())
    return (
        f"{method} {path} HTTP/1.1\r\n{header_block}Content-Length: {len(body)}\r\n\r\n".encode()
        + body
    )


@dataclass
class Responses:
    """Responses in request order. Timestamps are `time.perf_counter` values."""

    started_at: float
    bodies: list
    latencies_seconds: list
    elapsed_seconds: float = 0.0

    @property
    def rate_per_second(self):
        return len(self.bodies) / self.elapsed_seconds

    def parse_bodies(self):
        return [json.loads(body) for body in self.bodies]


def send_requests(port, requests, **options):
    """Send `requests` to `port` and block until every response has arrived."""
    return uvloop.run(LoadGenerator(port, requests, **options).generate_load())


class LoadGenerator:
    """Sends `requests` to a loopback port. A status other than 2xx raises `BenchmarkError`.

    With `rate_per_second`, requests are scheduled at that constant rate and latency is measured
    from each scheduled time, so that it includes client-side queueing behind a stalled server.
    """

    def __init__(
        self, port, requests, *, connection_count=DEFAULT_CONNECTION_COUNT, rate_per_second=None
    ):
        self._port = port
        self._requests = requests
        self._connection_count = connection_count
        self._rate_per_second = rate_per_second
        self._idle_connections = deque()
        self._response_count = 0
        self.sent_count = 0
        self.responses = Responses(0.0, [None] * len(requests), [None] * len(requests))

    def get_due_time(self, index):
        return self.responses.started_at + index / self._rate_per_second

    async def generate_load(self):
        loop = asyncio.get_running_loop()
        self._completion = loop.create_future()
        transports = []
        try:
            for _ in range(self._connection_count):
                transport, connection = await loop.create_connection(
                    lambda: _Connection(self), "127.0.0.1", self._port
                )
                transports.append(transport)
                self._idle_connections.append(connection)
            self.responses.started_at = time.perf_counter()
            await self._wait_for_responses()
        finally:
            self._completion.cancel()
            for transport in transports:
                transport.abort()
        return self.responses

    async def _wait_for_responses(self):
        response_count, last_progress_at = 0, time.perf_counter()
        while self._requests and not self._completion.done():
            self._dispatch_requests()
            timeout_seconds = 1
            if self._rate_per_second:
                timeout_seconds = max(
                    0.001, self.get_due_time(self.sent_count) - time.perf_counter()
                )
            await asyncio.wait([self._completion], timeout=timeout_seconds)
            if self._response_count > response_count:
                response_count, last_progress_at = self._response_count, time.perf_counter()
            elif time.perf_counter() - last_progress_at > STALL_TIMEOUT_SECONDS:
                raise BenchmarkError(
                    f"no response for {STALL_TIMEOUT_SECONDS} s after {response_count} responses"
                )
        if self._requests:
            self._completion.result()

    def _dispatch_requests(self):
        now = time.perf_counter()
        while self._idle_connections and self.sent_count < len(self._requests):
            scheduled_at = self.get_due_time(self.sent_count) if self._rate_per_second else now
            if scheduled_at > now:
                return
            self._idle_connections.popleft().send_request(
                self.sent_count, self._requests[self.sent_count], scheduled_at
            )
            self.sent_count += 1

    def record_response(self, connection, status, body):
        if not 200 <= status < 300:
            request_line = self._requests[connection.index].partition(b" HTTP/")[0].decode()
            self.report_failure(
                f"{request_line} returned {status}: {body[:500].decode(errors='replace')}"
            )
            return
        now = time.perf_counter()
        self.responses.bodies[connection.index] = body
        self.responses.latencies_seconds[connection.index] = now - connection.scheduled_at
        self._response_count += 1
        self._idle_connections.append(connection)
        if self._response_count < len(self._requests):
            self._dispatch_requests()
        else:
            self.responses.elapsed_seconds = now - self.responses.started_at
            self._completion.set_result(None)

    def report_failure(self, reason):
        if not self._completion.done():
            self._completion.set_exception(BenchmarkError(reason))


class _Connection(asyncio.Protocol):
    def __init__(self, generator):
        self._generator = generator
        self._buffer = b""

    def connection_made(self, transport):
        self._transport = transport

    def connection_lost(self, error):
        self._generator.report_failure("the server closed a connection")

    def send_request(self, index, request, scheduled_at):
        self.index = index
        self.scheduled_at = scheduled_at
        self._transport.write(request)

    def data_received(self, data):
        self._buffer += data
        header_block, separator, body = self._buffer.partition(b"\r\n\r\n")
        if not separator:
            return
        status = int(header_block[9:12])
        length_match = CONTENT_LENGTH_PATTERN.search(header_block)
        if length_match is None and status != 204:
            self._generator.report_failure("a response has no Content-Length header")
        elif length_match is None or len(body) >= int(length_match[1]):
            self._buffer = b""
            self._generator.record_response(self, status, body)
