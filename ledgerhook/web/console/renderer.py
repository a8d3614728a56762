"""Template rendering, with autoescaping."""

import secrets
from typing import Any

from aiohttp import web
from jinja2 import Environment, PackageLoader, StrictUndefined

from ledgerhook.processor.base.currencies import format_amount, to_decimal
from ledgerhook.processor.ledger.accounts import NORMAL_SIDE
from ledgerhook.web.console import alerts, charts, formatters
from ledgerhook.web.console.actions import ACTIONS
from ledgerhook.web.console.request import ConsoleRequest
from ledgerhook.web.context import SERVICES

FLASH_COOKIE = "ledgerhook_done"
"""Holds the name of the completed action, so that the next page shows its success message."""

_TEMPLATES = Environment(
    loader=PackageLoader("ledgerhook.web.console"),
    autoescape=True,
    enable_async=True,
    undefined=StrictUndefined,
    auto_reload=False,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters.update(
    format_amount=format_amount,
    to_decimal=to_decimal,
    format_number="{:,}".format,
    format_label=formatters.format_label,
    get_status_style=formatters.get_status_style,
    abbreviate_id=formatters.abbreviate_id,
    format_count=formatters.format_count,
    format_duration=formatters.format_duration,
    format_relative_time=formatters.format_relative_time,
)
_TEMPLATES.globals.update(
    ACTIONS=ACTIONS,
    NORMAL_SIDE=NORMAL_SIDE,
    MAINTENANCE_STALE_THRESHOLD=alerts.MAINTENANCE_STALE_THRESHOLD,
    QUEUE_LAG_THRESHOLD_SECONDS=alerts.QUEUE_LAG_THRESHOLD_SECONDS,
    charts=charts,
    build_alerts=alerts.build_alerts,
    generate_key=lambda: secrets.token_hex(16),
    build_url=formatters.build_url,
    build_resource_url=formatters.build_resource_url,
    zip=zip,
)


async def render_page(
    request: web.Request,
    console_request: ConsoleRequest | None,
    template: str,
    status: int = 200,
    **context: Any,
) -> web.Response:
    services = request.config_dict[SERVICES]
    completed_action = ACTIONS.get(request.cookies.get(FLASH_COOKIE, ""))
    text = await _TEMPLATES.get_template(f"{template}.html").render_async(
        console_request=console_request,
        request=request,
        path_parameters=request.match_info,
        query=request.query,
        now=services.db.clock(),
        mode=services.settings.mode,
        flash_message=completed_action.success_message if completed_action else None,
        **context,
    )
    response = web.Response(status=status, text=text, content_type="text/html")
    if completed_action:
        response.del_cookie(FLASH_COOKIE, path="/console")
    return response
