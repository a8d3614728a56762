"""A request that is shed mid-body releases its buffer budget."""

import asyncio
from urllib.parse import urlsplit

from ledgerhook.web.connections import build_overload_error
from tests.harness import wait_until
from tests.operations.support import run_additional_server

MIB = 1024 * 1024


async def test_body_shed_between_reads_releases_its_buffer_budget(harness):
    async with run_additional_server(harness, max_buffered_mib=2, request_timeout_seconds=60) as (
        url,
        load,
    ):
        reader, writer = await asyncio.open_connection("127.0.0.1", urlsplit(url).port)
        writer.write(b"POST /v1/webhooks/x HTTP/1.1\r\nHost: t\r\nContent-Length: %d\r\n\r\n" % MIB)

        async def list_active_connections():
            return [
                connection
                for connection in load.waiting_connections
                if connection.is_handling_request
            ]

        [connection] = await wait_until(list_active_connections)
        # The first chunk wakes the handler, and the request is shed before the handler runs.
        connection.data_received(b"x" * 100_000)
        connection.shed_request(build_overload_error())
        assert b" 503 " in await reader.readline()
        writer.close()

        async def is_budget_released():
            return load.free_buffer_bytes == 2 * MIB

        await wait_until(is_budget_released, timeout_seconds=10)
