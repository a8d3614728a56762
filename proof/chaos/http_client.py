"""An HTTP client with low overhead, because it shares CPU cores with the servers under test."""

import asyncio
from collections import Counter

from bench.harness.load import CONTENT_LENGTH_PATTERN

RESPONSE_TIMEOUT_SECONDS = 10
RETRY_TIMEOUT_SECONDS = 90


class CheckFailure(Exception):
    """The system under test violated an invariant."""


class HttpClient:
    """A pool of keep-alive connections to loopback `ports`, balanced by active request count."""

    def __init__(self, ports, rng):
        self._idle_connections = {port: [] for port in ports}
        self._active_counts = Counter(dict.fromkeys(ports, 0))
        self._rng = rng
        self.no_response_count = 0

    async def send_request(self, request):
        """Return the response's status and body, or `(None, b"")` if there was no response."""
        port = min(
            self._active_counts, key=lambda port: self._active_counts[port] + 4 * self._rng.random()
        )
        self._active_counts[port] += 1
        try:
            return await self._send_to_port(port, request)
        except OSError, asyncio.IncompleteReadError:
            self.no_response_count += 1
            await asyncio.sleep(0.1)  # still counted as active, so other requests avoid this port
            return None, b""
        finally:
            self._active_counts[port] -= 1

    async def _send_to_port(self, port, request):
        idle_connections, writer = self._idle_connections[port], None
        try:
            async with asyncio.timeout(RESPONSE_TIMEOUT_SECONDS):
                while idle_connections and idle_connections[-1][1].is_closing():
                    idle_connections.pop()
                reader, writer = (
                    idle_connections.pop()
                    if idle_connections
                    else await asyncio.open_connection("127.0.0.1", port)
                )
                writer.write(request)
                header_block = await reader.readuntil(b"\r\n\r\n")
                length_match = CONTENT_LENGTH_PATTERN.search(header_block)
                body = await reader.readexactly(int(length_match[1])) if length_match else b""
        except BaseException:
            if writer:
                writer.transport.abort()
            raise
        idle_connections.append((reader, writer))
        return int(header_block[9:12]), body

    def close_connections(self):
        for idle_connections in self._idle_connections.values():
            for _, writer in idle_connections:
                writer.transport.abort()


async def retry_until_timeout(
    description,
    *,
    initial_interval_seconds=0.1,
    max_interval_seconds=1.0,
    timeout_seconds=RETRY_TIMEOUT_SECONDS,
):
    """Yield with exponential backoff; raise `CheckFailure` after `timeout_seconds`."""
    loop = asyncio.get_running_loop()
    deadline, interval_seconds = loop.time() + timeout_seconds, initial_interval_seconds
    while loop.time() < deadline:
        yield
        await asyncio.sleep(interval_seconds)
        interval_seconds = min(1.5 * interval_seconds, max_interval_seconds)
    raise CheckFailure(f"timed out after {timeout_seconds} s waiting for {description}")
