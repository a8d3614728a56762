"""Errors as RFC 9457 problem documents."""

from http import HTTPStatus
from typing import Any, cast

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from ledgerhook.processor.base.errors import RequestError
from ledgerhook.processor.base.logs import log

_HEADERS_BY_STATUS = {
    401: {"WWW-Authenticate": "Bearer"},
    429: {"Retry-After": "60"},
    503: {"Retry-After": "1"},
}


def build_problem_response(status: int, code: str, detail: str, **extensions: Any) -> web.Response:
    title = HTTPStatus(status).phrase
    document = {"type": "about:blank", "title": title, "status": status, "code": code}
    return web.Response(
        status=status,
        body=msgspec.json.encode({**extensions, **document, "detail": detail}),
        content_type="application/problem+json",
        headers=_HEADERS_BY_STATUS.get(status),
    )


def build_error_response(error: Exception, method: str, path: str) -> web.Response:
    if isinstance(error, RequestError):
        return build_problem_response(error.status, error.code, error.detail, **error.extensions)
    log.error("request_failed", method=method, path=path, exc_info=error)
    return build_problem_response(
        500, "internal_error", "This is a fault in Ledgerhook; its log has more."
    )


def serialize_response(response: web.Response) -> bytes:
    """Serialize `response` as HTTP/1.1, for writing directly to a transport."""
    body = cast(bytes, response.body)
    headers = {**response.headers, "Content-Length": len(body)}
    header_lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    return f"HTTP/1.1 {response.status} {response.reason}\r\n{header_lines}\r\n".encode() + body


@web.middleware
async def handle_errors(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except web.HTTPError as error:
        response = build_problem_response(
            error.status, error.reason.lower().replace(" ", "_"), f"{error.reason}."
        )
        if "Allow" in error.headers:
            response.headers["Allow"] = error.headers["Allow"]
        return response
    except web.HTTPException:
        raise
    except Exception as error:
        return build_error_response(error, request.method, request.path)
