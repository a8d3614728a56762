"""The middleware that gives each webhook and each API or console request a span."""

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from ledgerhook.processor.infrastructure.api.routing import PREFIX
from ledgerhook.processor.infrastructure.db.tracer import Tracer

_PROBE_ROUTES = ("/healthz", "/readyz")


def create_tracing_middleware(tracer: Tracer) -> Middleware:
    @web.middleware
    async def trace_request(request: web.Request, handler: Handler) -> web.StreamResponse:
        resource = request.match_info.route.resource
        if resource is None or resource.canonical in _PROBE_ROUTES:
            return await handler(request)
        # Anyone can post a webhook, and must not choose its trace or force it to be sampled.
        parent_headers = request.headers if resource.canonical.startswith(PREFIX) else {}
        with tracer.trace_request(request.method, resource.canonical, parent_headers) as set_status:
            try:
                response = await handler(request)
            except web.HTTPException as redirect:
                response = redirect
            set_status(response.status)
        if isinstance(response, web.HTTPException):
            raise response
        return response

    return trace_request
