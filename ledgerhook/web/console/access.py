"""Sign-in, sign-out and CSRF protection."""

import hmac
import secrets
from urllib.parse import parse_qsl, urlencode, urlsplit

from aiohttp import web

from ledgerhook.processor.base.errors import ForbiddenError, RequestError, UnauthenticatedError
from ledgerhook.processor.infrastructure.access import sessions
from ledgerhook.web.console.renderer import render_page
from ledgerhook.web.console.request import ConsoleRequest
from ledgerhook.web.context import AUTHENTICATOR, SERVICES, get_public_origin, read_body

HOME_PATH = "/console/"
_SESSION_COOKIE = "ledgerhook_session"
_MAX_FIELDS = 50


def sanitize_console_path(path: str | None) -> str:
    is_console_path = path and path.startswith(HOME_PATH) and path.isascii() and path.isprintable()
    return path if path and is_console_path else HOME_PATH


def build_redirect(path: str | None) -> web.Response:
    return web.Response(status=303, headers={"Location": sanitize_console_path(path)})


def set_cookie(
    request: web.Request, response: web.Response, name: str, value: str, max_age_seconds: int
) -> None:
    # Behind a TLS-terminating proxy, only the `Origin` header shows that HTTPS is in use.
    is_secure = request.headers.get("Origin", get_public_origin(request)).startswith("https:")
    response.set_cookie(
        name,
        value,
        max_age=max_age_seconds,
        path="/console",
        httponly=True,
        samesite="Lax",
        secure=is_secure,
    )


async def authenticate_request(request: web.Request) -> ConsoleRequest:
    token, db = request.cookies.get(_SESSION_COOKIE), request.config_dict[SERVICES].db
    if token and (key := await db.read_snapshot(lambda uow: sessions.get_session_key(uow, token))):
        return ConsoleRequest(request, key, token)
    query = {"next": request.raw_path} if request.method == "GET" else {"lapsed": "1"}
    raise web.HTTPSeeOther(f"{HOME_PATH}sign-in?{urlencode(query)}")


async def read_form(request: web.Request, console_request: ConsoleRequest | None) -> dict[str, str]:
    if not _is_same_origin(request):
        raise ForbiddenError(
            "foreign_form", "This form was sent from another site. Nothing was done."
        )
    try:
        form = dict(parse_qsl((await read_body(request)).decode(), max_num_fields=_MAX_FIELDS))
    except ValueError:
        raise RequestError("invalid_form", "This is not one of the console's forms.") from None
    if console_request and not hmac.compare_digest(
        form.get("token", "").encode(), console_request.form_token.encode()
    ):
        detail = "This form belongs to another session. Nothing was done: reload and try again."
        raise ForbiddenError("stale_form", detail)
    return form


def _is_same_origin(request: web.Request) -> bool:
    if fetch_site := request.headers.get("Sec-Fetch-Site"):
        return fetch_site == "same-origin"
    # Browsers send `Sec-Fetch-Site` only over HTTPS or to localhost.
    allowed_hosts = (request.host, urlsplit(get_public_origin(request)).netloc)
    return request.headers.get("Origin", "://" + request.host).partition("://")[2] in allowed_hosts


async def render_sign_in(request: web.Request) -> web.Response:
    is_expired = "lapsed" in request.query
    error = "Your session had ended, so nothing was done. Sign in again." if is_expired else None
    return await render_page(request, None, "sign_in", error=error)


async def handle_sign_in(request: web.Request) -> web.Response:
    form, db = await read_form(request, None), request.config_dict[SERVICES].db
    try:
        key = await request.config_dict[AUTHENTICATOR](form.get("key", "").strip())
    except UnauthenticatedError:
        error = "That is not an API key of this installation, or it has been revoked."
        return await render_page(request, None, "sign_in", 403, error=error)
    token = secrets.token_urlsafe()
    await db.commit_command(lambda uow: sessions.open_session(uow, key, token))
    response = build_redirect(request.query.get("next"))
    set_cookie(
        request, response, _SESSION_COOKIE, token, int(sessions.SESSION_LIFETIME.total_seconds())
    )
    return response


async def handle_sign_out(request: web.Request) -> web.Response:
    console_request, db = await authenticate_request(request), request.config_dict[SERVICES].db
    await read_form(request, console_request)
    await db.commit_command(
        lambda uow: sessions.close_session(uow, console_request.key, console_request.token)
    )
    response = build_redirect(f"{HOME_PATH}sign-in")
    response.del_cookie(_SESSION_COOKIE, path="/console")
    return response
