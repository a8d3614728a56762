"""The webhook route, and the liveness and readiness probes."""

from aiohttp import web

from ledgerhook.processor.infrastructure.db.errors import DatabaseUnavailableError
from ledgerhook.processor.money_movement.inbox.intake import WebhookReceiver
from ledgerhook.web.context import SERVICES

WEBHOOK_ROUTE = "/v1/webhooks/{provider}"


def add_ingress_route(app: web.Application, receiver: WebhookReceiver) -> None:
    async def receive_webhook(request: web.Request) -> web.Response:
        provider = request.match_info["provider"].lower()
        receipt = await receiver.receive_webhook(provider, request.headers, await request.read())
        return web.Response(body=receipt.response_body, content_type=receipt.content_type)

    app.router.add_post(WEBHOOK_ROUTE, receive_webhook)


def add_probes(app: web.Application) -> None:
    app.router.add_get("/healthz", _handle_liveness_probe)
    app.router.add_get("/readyz", _handle_readiness_probe)


async def _handle_liveness_probe(_request: web.Request) -> web.Response:
    return web.json_response({"status": "ok"})


async def _handle_readiness_probe(request: web.Request) -> web.Response:
    """Check only PostgreSQL: without Redis, polling still finds due jobs, slightly later."""
    if not await request.app[SERVICES].db.is_writable():
        raise DatabaseUnavailableError
    return await _handle_liveness_probe(request)
