"""The API reference, as an OpenAPI document and as a self-contained HTML page."""

import re
from collections import defaultdict
from functools import cache

import jinja2
from aiohttp import web
from markupsafe import Markup, escape

from ledgerhook.web.openapi import build_openapi_document


def add_reference(app: web.Application) -> None:
    """Add both routes without authentication: they expose no data of the installation."""
    app.router.add_get("/openapi.json", _handle_openapi_request)
    app.router.add_get("/docs", _handle_reference_request)


async def _handle_openapi_request(_request: web.Request) -> web.Response:
    return web.json_response(build_openapi_document())


async def _handle_reference_request(_request: web.Request) -> web.Response:
    headers = {"Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'"}
    return web.Response(text=render_reference_page(), content_type="text/html", headers=headers)


@cache
def render_reference_page() -> str:
    groups = defaultdict(list)
    for path, methods in build_openapi_document()["paths"].items():
        for method, operation in methods.items():
            groups[operation["tags"][0]].append((method.upper(), path, operation))
    loader = jinja2.PackageLoader("ledgerhook.web", ".")
    environment = jinja2.Environment(
        loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["format_code_spans"] = _format_code_spans
    return environment.get_template("reference.html").render(
        api=build_openapi_document(), groups=groups
    )


def _format_code_spans(text: str) -> Markup:
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(text))))
