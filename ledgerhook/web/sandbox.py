"""The sandbox provider's checkout page. Its buttons send real signed webhooks to this server."""

from pathlib import Path

import jinja2
from aiohttp import web
from yarl import URL

from ledgerhook.processor.base.currencies import format_amount
from ledgerhook.processor.base.errors import InvalidRequestError, NotFoundError
from ledgerhook.processor.base.ids import generate_id
from ledgerhook.processor.infrastructure.db.unit_of_work import UnitOfWork
from ledgerhook.processor.money_movement.records.payments import Payment
from ledgerhook.processor.providers.adapters.sandbox import Sandbox
from ledgerhook.processor.providers.registry import get_adapter
from ledgerhook.processor.providers.updates import is_identifier
from ledgerhook.web.context import SERVICES

_CHECKOUT_TEMPLATE = jinja2.Template(
    Path(__file__).with_name("sandbox.html").read_text(encoding="utf-8"), autoescape=True
)


def add_sandbox(app: web.Application) -> None:
    app.router.add_get("/sandbox/{payment_id}", _handle_checkout_page)
    app.router.add_post("/sandbox/{payment_id}", _handle_checkout_form)


def _build_buttons(amount_minor: int) -> dict[str, tuple[str, list[int]]]:
    """Return each button's label and the amounts that it charges, in minor units."""
    difference_minor = max(1, amount_minor // 10)
    buttons = {
        "exact": ("Pay", [amount_minor]),
        "under": ("Pay too little", [amount_minor - difference_minor]),
        "over": ("Pay too much", [amount_minor + difference_minor]),
        "twice": ("Pay twice", [amount_minor] * 2),
        "decline": ("Decline the card", []),
    }
    return {name: button for name, button in buttons.items() if all(button[1])}


async def _load_payment_and_adapter(request: web.Request) -> tuple[Payment, Sandbox]:
    payment_id = request.match_info["payment_id"]

    def load_rows(uow: UnitOfWork) -> tuple[Payment, Sandbox]:
        payment = uow.get(Payment, payment_id) if is_identifier(payment_id) else None
        adapter = payment and get_adapter(uow, payment.provider)
        if payment is None or not isinstance(adapter, Sandbox):
            raise NotFoundError("payment", payment_id)
        return payment, adapter

    return await request.app[SERVICES].db.read_snapshot(load_rows)


async def _handle_checkout_page(request: web.Request) -> web.Response:
    payment, _ = await _load_payment_and_adapter(request)
    return _render_checkout_page(request, payment, None)


async def _handle_checkout_form(request: web.Request) -> web.Response:
    payment, sandbox = await _load_payment_and_adapter(request)
    buttons = _build_buttons(payment.amount_minor)
    button_name = str((await request.post()).get("pay", "exact"))
    if button_name not in buttons:
        raise InvalidRequestError("invalid_request", f"pay: must be one of {', '.join(buttons)}")
    webhooks = [
        sandbox.build_webhook(
            "payment.succeeded",
            reference=generate_id("sbx"),
            payment_id=payment.id,
            amount_minor=amount_minor,
            currency=payment.currency,
        )
        for amount_minor in buttons[button_name][1]
    ] or [sandbox.build_webhook("payment.failed", payment_id=payment.id)]
    # The socket's own address, not the Host header, so the request cannot be sent elsewhere.
    host, port = request.get_extra_info("sockname")[:2]
    url = URL.build(scheme="http", host=host, port=port, path=f"/v1/webhooks/{payment.provider}")
    for body, headers in webhooks:
        async with request.app[SERVICES].http.session.post(
            url, data=body, headers=headers
        ) as response:
            response.raise_for_status()
    return _render_checkout_page(request, payment, buttons[button_name][0])


def _render_checkout_page(
    request: web.Request, payment: Payment, submitted_label: str | None
) -> web.Response:
    return_url = request.query.get("return_url", "")
    text = _CHECKOUT_TEMPLATE.render(
        payment=payment,
        buttons=_build_buttons(payment.amount_minor),
        submitted_label=submitted_label,
        return_url=return_url.startswith(("http://", "https://")) and return_url,
        format_amount=lambda amount_minor: format_amount(amount_minor, payment.currency),
    )
    return web.Response(text=text, content_type="text/html")
