"""Admission control: buffer each request's body, admit or reject the request, and count it."""

from typing import cast

from aiohttp import web
from aiohttp.typedefs import Handler

from ledgerhook.processor.base.errors import RequestError
from ledgerhook.processor.infrastructure.http import MAX_HEADER_BYTES
from ledgerhook.processor.infrastructure.metrics import SHED_REQUESTS
from ledgerhook.web.connections import Connection, HeadersTooLargeError, build_overload_error
from ledgerhook.web.context import BODY_LIMITS, read_body
from ledgerhook.web.problems import build_problem_response


@web.middleware
async def admit_request(request: web.Request, handler: Handler) -> web.StreamResponse:
    connection = cast(Connection, request.protocol)
    if not connection.is_accepting_requests:  # shed or disconnected before the handler started
        return web.Response(status=503)
    connection.is_handling_request = True
    if max_body_bytes := request.app[BODY_LIMITS].get(request.match_info.route):
        request = request.clone(client_max_size=max_body_bytes)
    try:
        if _count_header_bytes(request) > MAX_HEADER_BYTES:
            raise HeadersTooLargeError
        await read_body(request)
        if not connection.is_accepting_requests:  # shed between the last byte and this wake-up
            raise build_overload_error()
    except RequestError as error:
        connection.shed_request(error)
        connection.finish_request(request.raw_headers, request.content)
        return web.Response(status=error.status)

    # Exempt the liveness probe, or an overloaded server would be restarted.
    if connection.load.is_full and request.path != "/healthz":
        handler = _reject_overloaded_request
    connection.admit_request()
    response: web.StreamResponse | None = None
    try:
        response = await handler(request)
        return response
    except web.HTTPException as http_exception:
        response = http_exception
        raise
    finally:
        # aiohttp's parser discards the requests that are pipelined behind a declined upgrade.
        if response is not None and "Upgrade" in request.headers:
            response.force_close()
        status = 500 if response is None else response.status
        resource = request.match_info.route.resource
        connection.release_request(resource.canonical if resource else "unknown", status)
        connection.finish_request(request.raw_headers, request.content)


def _count_header_bytes(request: web.Request) -> int:
    separator_bytes = len(": \r\n")
    return len(request.raw_path) + sum(
        len(name) + len(value) + separator_bytes for name, value in request.raw_headers
    )


async def _reject_overloaded_request(_request: web.Request) -> web.Response:
    error = build_overload_error()
    SHED_REQUESTS.labels(error.code).inc()
    return build_problem_response(error.status, error.code, error.detail)
