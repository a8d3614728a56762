"""A server bounds its resource use for any client input, and rejects the excess immediately."""

import asyncio
import json
from contextlib import AsyncExitStack
from urllib.parse import urlsplit

import pytest

from tests.harness import wait_until
from tests.operations.support import run_additional_server
from tests.support import build_signed_delivery, open_connection, wait_for_blocked_query

MIB = 1024 * 1024
REQUEST_PREFIX = b"POST /v1/webhooks/stripe HTTP/1.1\r\nHost: test\r\n"


@pytest.fixture
async def connection_factory():
    """A factory of raw connections that each send `initial_bytes`. Teardown closes them."""
    async with AsyncExitStack() as stack:

        async def open_raw_connection(url, initial_bytes=b""):
            reader, writer = await asyncio.open_connection("127.0.0.1", urlsplit(url).port)
            stack.callback(lambda: writer.transport.abort())  # keeps the writer alive
            writer.write(initial_bytes)
            return reader, writer

        yield open_raw_connection


async def read_response(reader):
    async with asyncio.timeout(20):
        head = (await reader.readuntil(b"\r\n\r\n")).decode().lower()
        content_length = int(head.partition("content-length: ")[2].split()[0])
        return int(head.split()[1]), json.loads(await reader.readexactly(content_length)).get(
            "code"
        )


def build_request(content_length, sent_length):
    return REQUEST_PREFIX + b"Content-Length: %d\r\n\r\n" % content_length + b"x" * sent_length


async def post_delivery(harness, url, delivery):
    path = f"{url}/v1/webhooks/stripe"
    async with harness.http.post(path, data=delivery.body, headers=delivery.headers) as response:
        return response.status, response.headers.get("Retry-After")


def build_ping_delivery(stripe, index=0):
    return build_signed_delivery(
        stripe, json.dumps({"id": f"evt_{index}", "type": "ping"}).encode()
    )


async def wait_for_condition(condition):
    async def is_condition_met():
        return condition()

    await wait_until(is_condition_met)


async def test_requests_over_limit_get_503_and_admitted_requests_are_stored(harness, stripe):
    async with (
        run_additional_server(harness, max_requests=5) as (url, load),
        open_connection(harness) as lock_conn,
    ):
        await lock_conn.execute("BEGIN; LOCK provider_webhook_events")
        admitted_requests = [
            asyncio.create_task(post_delivery(harness, url, build_ping_delivery(stripe, index)))
            for index in range(5)
        ]
        await wait_for_blocked_query(harness)
        await wait_for_condition(lambda: load.request_count == 5)

        excess_responses = await asyncio.gather(
            *(
                post_delivery(harness, url, build_ping_delivery(stripe, index))
                for index in range(5, 45)
            )
        )
        assert set(excess_responses) == {(503, "1")}
        async with harness.http.get(f"{url}/healthz") as response:
            assert response.status == 200

        await lock_conn.execute("COMMIT")
        assert await asyncio.gather(*admitted_requests) == [(200, None)] * 5
        assert await harness.count_rows("provider_webhook_events") == 5
        assert await post_delivery(harness, url, build_ping_delivery(stripe, 5)) == (200, None)


async def test_slow_sender_times_out_despite_continuous_data(harness, stripe, connection_factory):
    async def send_bytes_slowly(writer):
        while True:
            writer.write(b"x")
            await asyncio.sleep(0.02)

    async with run_additional_server(harness, request_timeout_seconds=0.3) as (url, _):
        idle_reader, idle_writer = await connection_factory(url, build_request(1, 1))
        assert await read_response(idle_reader) == (401, "invalid_signature")
        for partial_request in (REQUEST_PREFIX + b"X-Slow: ", build_request(100_000, 0)):
            reader, writer = await connection_factory(url, partial_request)
            sender_task = asyncio.create_task(send_bytes_slowly(writer))
            assert await read_response(reader) == (408, "request_too_slow")
            sender_task.cancel()

        idle_writer.write(build_request(1, 1))  # the timeout excludes idle time
        assert await read_response(idle_reader) == (401, "invalid_signature")


async def test_slow_senders_cannot_exhaust_connections(harness, stripe, connection_factory):
    async with run_additional_server(harness, max_connections=10, request_timeout_seconds=60) as (
        url,
        load,
    ):
        slow_connections = [
            await connection_factory(url, (REQUEST_PREFIX, build_request(100, 1), b"")[index % 3])
            for index in range(30)
        ]
        assert await post_delivery(harness, url, build_ping_delivery(stripe)) == (200, None)
        assert len(load.waiting_connections) == 10
        for reader, _ in slow_connections[:21]:
            assert await read_response(reader) == (503, "overloaded")


async def test_large_bodies_share_buffer_budget_and_small_bodies_are_exempt(
    harness, stripe, connection_factory
):
    async with run_additional_server(harness, max_buffered_mib=2, request_timeout_seconds=60) as (
        url,
        load,
    ):
        large_uploads = [
            await connection_factory(url, build_request(MIB, MIB - 1)) for _ in range(2)
        ]
        await wait_for_condition(lambda: load.free_buffer_bytes < 65 * 1024)
        for _ in range(10):
            reader, _ = await connection_factory(url, build_request(MIB, MIB - 1))
            assert await read_response(reader) == (503, "overloaded")
        assert await post_delivery(harness, url, build_ping_delivery(stripe)) == (200, None)

        large_uploads[0][1].write(b"x")
        assert await read_response(large_uploads[0][0]) == (401, "invalid_signature")
        large_uploads[1][1].transport.abort()
        await wait_for_condition(lambda: load.free_buffer_bytes == 2 * MIB)


async def test_oversized_request_is_rejected_before_it_is_fully_received(
    harness, stripe, connection_factory
):
    chunks = b"10000\r\n" + b"x" * 0x10000 + b"\r\n"
    headers = b"".join(b"X-%d: %s\r\n" % (index, b"x" * 4000) for index in range(10))
    async with run_additional_server(harness) as (url, load):
        for initial_bytes, expected_error in [
            (build_request(10**12, 0), (413, "body_too_large")),
            (
                REQUEST_PREFIX + b"Transfer-Encoding: chunked\r\n\r\n" + 20 * chunks,
                (413, "body_too_large"),
            ),
            (REQUEST_PREFIX + headers, (431, "headers_too_large")),
        ]:
            reader, _ = await connection_factory(url, initial_bytes)
            assert await read_response(reader) == expected_error
        await wait_for_condition(
            lambda: load.free_buffer_bytes == 32 * MIB and not load.waiting_connections
        )


async def test_pipelined_requests_each_get_response_and_release_buffers(
    harness, stripe, connection_factory
):
    async with run_additional_server(harness) as (url, load):
        reader, _ = await connection_factory(url, build_request(5000, 5000) * 100)
        for _ in range(100):
            assert await read_response(reader) == (401, "invalid_signature")
        assert [
            waiting_connection.buffered_bytes for waiting_connection in load.waiting_connections
        ] == [0]


async def test_deeply_nested_json_causes_no_server_error(harness, stripe):
    nested_bodies = [
        b"[" * 400_000 + b"]" * 400_000,
        b'{"metadata":' * 50_000 + b"1" + b"}" * 50_000,
    ]
    admin_headers = {"Authorization": f"Bearer {harness.api_key}", "Idempotency-Key": "deep"}
    for body in nested_bodies:
        async with harness.http.post(
            f"{harness.url}/v1/admin/orders", data=body, headers=admin_headers
        ) as response:
            assert response.status == 422
        # An authentic body is stored regardless of its content, for an operator to inspect.
        await harness.deliver_webhooks(build_signed_delivery(stripe, body))
    assert await harness.count_rows("jobs WHERE queue = 'webhooks' AND due_at IS NOT NULL") == 0


async def test_ingress_only_server_serves_only_webhooks(harness, stripe):
    async with run_additional_server(harness, ingress_only=True) as (url, _):
        assert await post_delivery(harness, url, build_ping_delivery(stripe)) == (200, None)
        headers = {"Authorization": f"Bearer {harness.api_key}"}
        for path, status in {
            "/readyz": 200,
            "/v1/admin/status": 404,
            "/console": 404,
            "/metrics": 404,
        }.items():
            async with harness.http.get(url + path, headers=headers) as response:
                assert response.status == status, path


def serialize_delivery(delivery, *extra_headers):
    headers = [f"{name}: {value}" for name, value in delivery.headers.items()]
    headers += [f"Content-Length: {len(delivery.body)}", *extra_headers]
    return REQUEST_PREFIX + "\r\n".join([*headers, "", ""]).encode() + delivery.body


async def test_requests_pipelined_after_in_flight_webhook_get_responses_in_order(
    harness, stripe, connection_factory
):
    async with run_additional_server(harness) as (url, load):
        async with open_connection(harness) as conn:
            await conn.execute("BEGIN; LOCK provider_webhook_events")
            first_request = serialize_delivery(build_ping_delivery(stripe))
            reader, writer = await connection_factory(url, first_request[:-5])
            await wait_for_condition(
                lambda: any(
                    waiting_connection.buffered_bytes
                    for waiting_connection in load.waiting_connections
                )
            )
            writer.write(first_request[-5:])
            await wait_for_blocked_query(harness)
            [connection] = load.fast_path_tasks
            writer.write(build_request(5, 5) + b"GET /nothing HTTP/1.1\r\nHost: test\r\n\r\n")
            await wait_for_condition(lambda: connection.buffered_bytes > len(first_request))
        responses = [await read_response(reader) for _ in range(3)]
        assert responses == [(200, None), (401, "invalid_signature"), (404, "not_found")]
        writer.write(serialize_delivery(build_ping_delivery(stripe, 1), "Connection: close"))
        assert (await read_response(reader), await reader.read()) == ((200, None), b"")
    assert (await harness.count_rows("provider_webhook_events"), load.request_count) == (2, 0)


async def test_shutdown_completes_in_flight_webhook_request(harness, stripe, connection_factory):
    async with AsyncExitStack() as server:
        url, load = await server.enter_async_context(run_additional_server(harness))
        async with open_connection(harness) as conn:
            await conn.execute("BEGIN; LOCK provider_webhook_events")
            reader, _ = await connection_factory(
                url, serialize_delivery(build_ping_delivery(stripe))
            )
            await wait_for_blocked_query(harness)
            assert load.fast_path_tasks
            shutdown_task = asyncio.create_task(server.aclose())
            await asyncio.wait([shutdown_task], timeout=0.2)
        assert await read_response(reader) == (200, None)
        await shutdown_task


@pytest.mark.parametrize("extra_headers", [(), ("Expect: 100-continue",)], ids=["fast", "general"])
async def test_shed_pipelined_request_gets_its_response_after_the_earlier_one(
    harness, stripe, connection_factory, extra_headers
):
    first_request = serialize_delivery(build_ping_delivery(stripe), *extra_headers)
    second_request = serialize_delivery(build_ping_delivery(stripe, 1))
    async with run_additional_server(harness, max_buffered_mib=2) as (url, load):
        async with open_connection(harness) as conn:
            await conn.execute("BEGIN; LOCK provider_webhook_events")
            reader, writer = await connection_factory(url, first_request)
            if extra_headers:
                assert await reader.readuntil(b"\r\n\r\n") == b"HTTP/1.1 100 Continue\r\n\r\n"
            await wait_for_blocked_query(harness)
            writer.write(second_request + build_request(100_000, 100_000) * 25)
            await wait_for_condition(lambda: load.free_buffer_bytes < 0)
        responses = [await read_response(reader) for _ in range(2)]
        assert responses == [(200, None), (503, "overloaded")]
        await wait_for_condition(lambda: load.free_buffer_bytes == 2 * MIB)
    assert await harness.count_rows("provider_webhook_events") == 1


@pytest.mark.parametrize("protocol", ["h2c", "websocket"])
async def test_connection_closes_after_a_declined_upgrade(
    harness, stripe, connection_factory, protocol
):
    first_request = serialize_delivery(
        build_ping_delivery(stripe), "Connection: Upgrade", f"Upgrade: {protocol}"
    )
    second_request = serialize_delivery(build_ping_delivery(stripe, 1))
    reader, _ = await connection_factory(harness.url, first_request + second_request)
    response = await asyncio.wait_for(reader.read(), 20)
    assert response.startswith(b"HTTP/1.1 200") and b"Connection: close" in response
    assert await harness.count_rows("provider_webhook_events") == 1


async def test_only_the_total_size_of_headers_is_limited(
    harness, stripe, connection_factory, caplog
):
    accepted, too_large = (200, None), (431, "headers_too_large")
    for extra_headers, expected_response in [
        (["Cookie: " + "secret" * 1500], accepted),
        (["Cookie: " + "secret" * 5300], accepted),
        ([f"X-{index}: 1" for index in range(1000)], accepted),
        (["Cookie: " + "secret" * 5500], too_large),
        (["Cookie: " + "secret" * 100_000], too_large),
        (["X-A: " + "secret" * 3000] * 2, too_large),
        (["A:"] * 9000, too_large),
        (["Cookie: secret\0"], (400, "malformed_request")),
    ]:
        request = serialize_delivery(build_ping_delivery(stripe), *extra_headers)
        reader, _ = await connection_factory(harness.url, request)
        assert await read_response(reader) == expected_response
    request = b"GET /healthz?%s HTTP/1.1\r\nHost: test\r\n\r\n" % (b"x" * 20_000)
    reader, _ = await connection_factory(harness.url, request)
    assert await read_response(reader) == accepted
    assert "secret" not in caplog.text
