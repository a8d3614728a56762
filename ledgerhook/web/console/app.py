"""The console's routes. Each page is a template that reads its data from the admin routes."""

from pathlib import Path

from aiohttp import web
from aiohttp.typedefs import Handler

from ledgerhook.processor.base.errors import NotFoundError, RequestError
from ledgerhook.processor.base.logs import log
from ledgerhook.processor.infrastructure.api.download import Download
from ledgerhook.processor.infrastructure.api.routing import ROUTES
from ledgerhook.processor.operations.overview.search import Match
from ledgerhook.web.api import stream_download
from ledgerhook.web.console import access
from ledgerhook.web.console.form_handler import handle_form
from ledgerhook.web.console.formatters import build_resource_url, build_url
from ledgerhook.web.console.renderer import render_page
from ledgerhook.web.console.request import ConsoleRequest

PAGES = {
    "/": "overview",
    "/cases": "cases",
    "/cases/{case_id}": "case",
    "/payments": "payments",
    "/payments/{payment_id}": "payment",
    "/orders/{order_id}": "order",
    "/approvals": "approvals",
    "/refunds": "refunds",
    "/withdrawals": "withdrawals",
    "/webhooks": "webhooks",
    "/webhooks/{webhook_id}": "webhook",
    "/deliveries": "deliveries",
    "/providers": "providers",
    "/ledger": "ledger",
    "/transactions/{transaction_id}": "transaction",
    "/customer": "customer",
    "/funds": "funds",
    "/funds/{name}": "fund",
    "/funds/{name}/member": "member",
    "/funds/{name}/movements/{movement_id}": "movement",
    "/audit": "audit",
}
_SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; script-src 'self';"
    " img-src 'self'; form-action 'self'; frame-ancestors 'none'; base-uri 'none'",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
_CONSOLE_REQUEST_KEY = web.RequestKey("console_request", ConsoleRequest)


def add_console(app: web.Application) -> None:
    console = web.Application(middlewares=[_render_error_pages])
    console.on_response_prepare.append(_add_security_headers)
    console.add_routes(
        web.get(path, _build_page_handler(template)) for path, template in PAGES.items()
    )
    console.add_routes(
        [
            web.get("", _redirect_to_home),
            web.get("/search", _handle_search),
            web.get("/download/{route}", _handle_download),
            web.get("/sign-in", access.render_sign_in),
            web.post("/sign-in", access.handle_sign_in),
            web.post("/sign-out", access.handle_sign_out),
            web.post("/do/{action}", handle_form),
            web.static("/static", Path(__file__).parent / "static"),
            web.get("/{anything:.+}", _handle_unknown_path),
        ]
    )
    app.add_subapp("/console", console)


async def _add_security_headers(request: web.Request, response: web.StreamResponse) -> None:
    cache_control = "no-cache" if request.path.startswith("/console/static/") else "no-store"
    response.headers.update(_SECURITY_HEADERS | {"Cache-Control": cache_control})


@web.middleware
async def _render_error_pages(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except RequestError as request_error:
        status, detail = request_error.status, request_error.detail
    except web.HTTPError as error:
        status, detail = error.status, "The console has no such page."
    except web.HTTPException:
        raise
    except Exception:
        log.exception("console_failed", method=request.method, path=request.path)
        status, detail = 500, "This is a fault in Ledgerhook; its log has more."
    return await render_page(
        request, request.get(_CONSOLE_REQUEST_KEY), "error", status, detail=detail
    )


async def _require_session(request: web.Request) -> ConsoleRequest:
    request[_CONSOLE_REQUEST_KEY] = await access.authenticate_request(request)
    return request[_CONSOLE_REQUEST_KEY]


def _build_page_handler(template: str) -> Handler:
    async def handle_request(request: web.Request) -> web.Response:
        return await render_page(request, await _require_session(request), template)

    return handle_request


async def _redirect_to_home(_request: web.Request) -> web.Response:
    return access.build_redirect(access.HOME_PATH)


async def _handle_unknown_path(request: web.Request) -> web.Response:
    await _require_session(request)  # so that the error page has the navigation
    raise web.HTTPNotFound


async def _handle_search(request: web.Request) -> web.Response:
    console_request, text = await _require_session(request), request.query.get("q", "").strip()
    matches = await console_request.list_rows("search", q=text) if text else []
    links = {_build_match_url(match): match for match in matches}
    if len(links) == 1:
        return access.build_redirect(*links)
    return await render_page(request, console_request, "search", text=text, links=links)


def _build_match_url(match: Match) -> str:
    if match.kind == "customer":
        return build_url("customer", id=match.id)
    if match.kind == "movement":
        return build_url(f"funds/{match.fund_name}/movements/{match.id}")
    return build_url(f"funds/{match.id}") if match.kind == "fund" else build_resource_url(match.id)


async def _handle_download(request: web.Request) -> web.StreamResponse:
    console_request, name = await _require_session(request), request.match_info["route"]
    if name in ROUTES and ROUTES[name].method == "GET":
        result = await console_request.call_route(name, {**request.query, "format": "csv"})
        if isinstance(result, Download):
            return await stream_download(request, result)
    raise NotFoundError("download", name)
