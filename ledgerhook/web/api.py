"""The admin routes over HTTP."""

from contextlib import aclosing
from urllib.parse import parse_qsl, unquote

from aiohttp import web
from aiohttp.helpers import content_disposition_header
from aiohttp.typedefs import Handler

from ledgerhook.processor.base.logs import log
from ledgerhook.processor.infrastructure.api.download import Download
from ledgerhook.processor.infrastructure.api.request import invoke_route
from ledgerhook.processor.infrastructure.api.routing import PREFIX, ROUTES, Route
from ledgerhook.web.context import (
    AUTHENTICATOR,
    BODY_LIMITS,
    SERVICES,
    get_public_origin,
    read_body,
)
from ledgerhook.web.reference import add_reference

# aiohttp's own decoding hides invalid UTF-8, so that different ids would become the same one.
_DECODING_ERRORS = "surrogateescape"


def add_api_routes(app: web.Application) -> None:
    add_reference(app)
    for route in ROUTES.values():
        # aiohttp's default pattern rejects braces, which a customer id may contain.
        path = route.path.replace("}", ":[^/]+}")
        http_route = app.router.add_route(route.method, PREFIX + path, _build_handler(route))
        if route.max_body_bytes:
            app[BODY_LIMITS][http_route] = route.max_body_bytes


def _build_handler(route: Route) -> Handler:
    # Services act on what a GET shows. Operators need the status most when a standby is down.
    is_replication_required = route.method == "GET" and route.name != "get_status"

    async def handle_request(request: web.Request) -> web.StreamResponse:
        scheme, _, secret = request.headers.get("Authorization", "").partition(" ")
        caller = await request.app[AUTHENTICATOR](
            secret.strip() if scheme.lower() == "bearer" else ""
        )
        result = await invoke_route(
            request.app[SERVICES],
            caller,
            route,
            path=_parse_path_parameters(request, route),
            query=parse_qsl(
                request.rel_url.raw_query_string, keep_blank_values=True, errors=_DECODING_ERRORS
            ),
            body=await read_body(request),
            idempotency_key=request.headers.get("Idempotency-Key"),
            origin=get_public_origin(request),
        )
        if isinstance(result, Download):
            return await stream_download(request, result)
        db = request.app[SERVICES].db
        if is_replication_required and db.pool.may_replicate_synchronously:
            await db.wait_for_replication()
        body = result.model_dump_json()
        return web.Response(status=route.status, text=body, content_type="application/json")

    return handle_request


def _parse_path_parameters(request: web.Request, route: Route) -> dict[str, str]:
    segments = zip(
        (PREFIX + route.path).split("/"), request.rel_url.raw_path.split("/"), strict=True
    )
    return {
        template.strip("{}"): unquote(segment, errors=_DECODING_ERRORS)
        for template, segment in segments
        if template.startswith("{")
    }


async def stream_download(request: web.Request, download: Download) -> web.StreamResponse:
    disposition = content_disposition_header("attachment", filename=download.filename)
    response = web.StreamResponse(
        headers={"Content-Type": download.content_type, "Content-Disposition": disposition}
    )
    async with aclosing(download.chunks) as chunks:
        first_chunk = await anext(chunks, b"")
        try:
            await response.prepare(request)
            await response.write(first_chunk)
            async for chunk in chunks:
                await response.write(chunk)
        except Exception as error:
            log.warning("download_cut_short", path=request.path, exc_info=error)
            if request.transport:
                request.transport.abort()
    return response
