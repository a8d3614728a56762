"""The HTTP server."""

import asyncio
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial

from aiohttp import web

from ledgerhook.processor.base.errors import SetupError, UnavailableError
from ledgerhook.processor.infrastructure.access.keys import Authenticator
from ledgerhook.processor.infrastructure.http import HEADER_LIMITS
from ledgerhook.processor.infrastructure.services import Services
from ledgerhook.processor.money_movement.inbox.intake import WebhookReceiver
from ledgerhook.web.admission import admit_request
from ledgerhook.web.api import add_api_routes
from ledgerhook.web.connections import Connection, ServerLoad
from ledgerhook.web.console.app import add_console
from ledgerhook.web.context import AUTHENTICATOR, BODY_LIMITS, MAX_BODY_BYTES, SERVICES
from ledgerhook.web.fast_path import FastPathConnection
from ledgerhook.web.ingress import add_ingress_route, add_probes
from ledgerhook.web.problems import handle_errors
from ledgerhook.web.return_page import add_return_page
from ledgerhook.web.sandbox import add_sandbox
from ledgerhook.web.tracing import create_tracing_middleware

_SHUTDOWN_GRACE_SECONDS = 10
_BACKLOG = 1024
_KEEP_ALIVE_SECONDS = 620
"""Longer than proxies' idle timeouts, so that the proxy closes the connection first."""


def _build_app(
    services: Services, receiver: WebhookReceiver, *, ingress_only: bool
) -> web.Application:
    app = web.Application(
        middlewares=[admit_request, handle_errors], client_max_size=MAX_BODY_BYTES
    )
    if services.db.tracer:
        app.middlewares.insert(1, create_tracing_middleware(services.db.tracer))
    app[SERVICES] = services
    app[BODY_LIMITS] = {}
    add_ingress_route(app, receiver)
    add_return_page(app)
    add_probes(app)
    if not ingress_only:
        app[AUTHENTICATOR] = Authenticator(services.db)
        add_api_routes(app)
        add_console(app)
        if services.settings.mode == "test":
            add_sandbox(app)
    return app


def open_listening_socket(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=_BACKLOG)
    except OSError as error:
        reason = error.strerror.partition(" (while")[0] if error.strerror else error
        raise SetupError(f"cannot listen on {host}:{port}: {reason}") from None


def get_socket_url(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


@asynccontextmanager
async def serve_http(
    services: Services, listener: socket.socket, *, ingress_only: bool = False
) -> AsyncIterator[ServerLoad]:
    receiver = WebhookReceiver(services)
    app = _build_app(services, receiver, ingress_only=ingress_only)
    runner = web.AppRunner(app, shutdown_timeout=_SHUTDOWN_GRACE_SECONDS)
    await runner.setup()
    assert runner.server is not None
    load = ServerLoad(services.settings)
    # The fast path bypasses the middleware that starts a span.
    connection_class: Callable[..., Connection] = (
        Connection if services.db.tracer else partial(FastPathConnection, receiver)
    )
    protocol_factory = partial(
        connection_class,
        load,
        runner.server,
        access_log=None,
        # A signature covers the raw bytes, and decompression would bypass the size limit.
        auto_decompress=False,
        keepalive_timeout=_KEEP_ALIVE_SECONDS,
        **HEADER_LIMITS,
    )
    loop = asyncio.get_running_loop()
    server = await loop.create_server(protocol_factory, sock=listener.dup(), backlog=_BACKLOG)
    expiry_task = asyncio.create_task(load.expire_slow_senders())
    try:
        yield load
    finally:
        server.close()
        listener.close()
        expiry_task.cancel()
        load.shed_incomplete_requests(
            UnavailableError("stopping", "This server is stopping. Try again.")
        )
        runner.server.pre_shutdown()  # connections accept no further requests
        if load.fast_path_tasks:
            await asyncio.wait(load.fast_path_tasks.values(), timeout=_SHUTDOWN_GRACE_SECONDS)
        await runner.cleanup()
