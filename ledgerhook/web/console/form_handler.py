"""Form submission: parse the inputs and call the action's route."""

from typing import Any

from aiohttp import web

from ledgerhook.processor.base.errors import NotFoundError, RequestError
from ledgerhook.processor.infrastructure.api.request import build_field_error
from ledgerhook.web.console.access import (
    authenticate_request,
    build_redirect,
    read_form,
    sanitize_console_path,
    set_cookie,
)
from ledgerhook.web.console.actions import ACTIONS, Action, Input
from ledgerhook.web.console.amounts import parse_amount
from ledgerhook.web.console.renderer import FLASH_COOKIE, render_page

_FLASH_MAX_AGE_SECONDS = 30
_ALREADY_SUBMITTED_MESSAGE = (
    "This form was already sent once, and that was carried out. Send it to act again."
)


async def handle_form(request: web.Request) -> web.Response:
    console_request, name = await authenticate_request(request), request.match_info["action"]
    form = await read_form(request, console_request)
    if name not in ACTIONS:
        raise NotFoundError("action", name)
    action = ACTIONS[name]
    path = {field: form.get(f"path.{field}", "") for field in action.path_fields}
    return_path = sanitize_console_path(form.get("back"))
    context: dict[str, Any] = {"name": name, "path": path, "form": form, "return_path": return_path}
    try:
        # The form's idempotency key deduplicates a double click or a reload.
        result = await console_request.call_route(
            action.route, path, _build_request_body(action, form), form.get("once")
        )
    except RequestError as request_error:
        error_message = _format_form_error(action, request_error)
        if request_error.code == "idempotency_key_reused":
            error_message, form["once"] = _ALREADY_SUBMITTED_MESSAGE, ""
        return await render_page(
            request,
            console_request,
            "form_error",
            request_error.status,
            error=error_message,
            **context,
        )
    if action.result_template:
        return await render_page(
            request, console_request, action.result_template, result=result, **context
        )
    response = build_redirect(return_path)
    set_cookie(request, response, FLASH_COOKIE, name, _FLASH_MAX_AGE_SECONDS)
    return response


def _build_request_body(action: Action, form: dict[str, str]) -> dict[str, Any]:
    body = dict(action.fixed_fields)
    for field in action.inputs:
        if text := form.get(field.name, "").strip():
            try:
                body[field.name] = _parse_input(
                    field, text, form.get("currency", "").strip().upper()
                )
            except ValueError as error:
                raise build_field_error(field.name, str(error)) from None
        elif field.required:
            raise build_field_error(field.name, "is required")
    return body


def _parse_input(field: Input, text: str, currency: str) -> object:
    if field.input_type == "amount":
        return parse_amount(text, currency)
    if field.input_type == "count":
        if not text.isdecimal():
            raise ValueError("type a whole number")
        return int(text)
    return True if field.input_type == "checkbox" else text


def _format_form_error(action: Action, request_error: RequestError) -> str:
    labels = {field.name: f"{field.label}: " for field in action.inputs}
    errors = request_error.extensions.get("errors", ())
    return (
        "; ".join(labels.get(error["field"], "") + error["message"] for error in errors)
        or request_error.detail
    )
