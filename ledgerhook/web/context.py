"""Application keys and request helpers shared by all handlers."""

from aiohttp import web

from ledgerhook.processor.base.errors import RequestError
from ledgerhook.processor.infrastructure.access.keys import Authenticator
from ledgerhook.processor.infrastructure.services import Services

SERVICES = web.AppKey("services", Services)
AUTHENTICATOR = web.AppKey("authenticate", Authenticator)
BODY_LIMITS = web.AppKey("body_limits", dict[web.AbstractRoute, int])
"""The limit in bytes of each route that does not use `MAX_BODY_BYTES`."""

MAX_BODY_BYTES = 1024 * 1024


class BodyTooLargeError(RequestError):
    status = 413


async def read_body(request: web.Request) -> bytes:
    max_bytes = request.client_max_size
    try:
        if (request.content_length or 0) > max_bytes:
            raise web.HTTPRequestEntityTooLarge(max_bytes, request.content_length or 0)
        return await request.read()
    except web.HTTPRequestEntityTooLarge:
        detail = f"The body is over the limit of {max_bytes // 2**20} MiB."
        raise BodyTooLargeError("body_too_large", detail) from None
    # aiohttp raises RuntimeError if the connection closed between two reads.
    except web.RequestPayloadError, ConnectionError, RuntimeError:
        raise RequestError("body_incomplete", "The body was cut short or badly framed.") from None


def get_public_origin(request: web.Request) -> str:
    public_url = request.config_dict[SERVICES].settings.public_url
    return public_url.rstrip("/") if public_url else f"{request.scheme}://{request.host}"
