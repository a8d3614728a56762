"""A shop that sells one e-book through Ledgerhook's sandbox.

ledgerhook dev                                     # in one terminal
source .ledgerhook/env && python examples/shop.py  # in another; open the URL that it prints
"""

import uuid
from html import escape

from aiohttp import web

from ledgerhook.client import BadDelivery, Conflict, Ledgerhook, NotFound, verify_delivery
from ledgerhook.signatures import generate_secret

PORT = 8090
PRICE_MINOR = 1200
CUSTOMER_ID = "demo"  # in production: read it from the session, and authorize order access


class Shop:
    def __init__(self, ledgerhook: Ledgerhook) -> None:
        self.ledgerhook = ledgerhook
        self.download_codes: dict[str, str] = {}  # by order id; in production, a database table
        self.url = self.secret = ""
        self.app = web.Application()
        self.app.add_routes(
            [
                web.get("/", self.show_front_page),
                web.post("/buy", self.handle_purchase),
                web.get("/orders/{id}", self.show_order_page),
                web.post("/orders/{id}/refund", self.handle_refund),
                web.post("/ledgerhook", self.handle_webhook),
            ]
        )

    async def subscribe(self, url: str) -> None:
        """Register the endpoint. In production, do this once and store the secret as a setting."""
        self.url, self.secret = url, generate_secret()
        await self.ledgerhook.put_endpoint(
            "example-shop",
            f"{url}/ledgerhook",
            event_types=["order.refunded"],
            fulfills=True,
            secret=self.secret,
        )

    async def show_front_page(self, _request: web.Request) -> web.Response:
        # One idempotency key per form render, so that a double click creates one order.
        key_input = f'<input type="hidden" name="key" value="{uuid.uuid4()}">'
        return render_page(
            f'<form method="post" action="/buy">{key_input}<button>Buy, €12</button></form>'
        )

    async def handle_purchase(self, request: web.Request) -> web.Response:
        idempotency_key = str((await request.post())["key"])
        order = await self.ledgerhook.create_order(
            CUSTOMER_ID, "goods", "EUR", subtotal_minor=PRICE_MINOR, idempotency_key=idempotency_key
        )
        order_url = f"{self.url}/orders/{order.id}"
        if order.external_minor == 0:  # fully paid from the wallet
            raise web.HTTPSeeOther(order_url)
        payment = await self.ledgerhook.create_payment(
            order.id, "sandbox", return_url=order_url, idempotency_key=idempotency_key
        )
        raise web.HTTPSeeOther(payment.checkout_url or order_url)

    async def handle_webhook(self, request: web.Request) -> web.Response:
        try:
            event = verify_delivery(self.secret, request.headers, await request.read())
        except BadDelivery as error:
            raise web.HTTPBadRequest(text=str(error)) from None
        # An event can be delivered more than once, so each branch is idempotent.
        if event.type == "fulfillment.requested":
            self.download_codes.setdefault(event.subject_id, uuid.uuid4().hex)
        elif event.type == "order.refunded":
            self.download_codes.pop(event.subject_id, None)
        return web.Response(status=204)

    async def show_order_page(self, request: web.Request) -> web.Response:
        try:
            order = await self.ledgerhook.get_order(request.match_info["id"])
        except NotFound:
            raise web.HTTPNotFound from None
        body = f'<meta http-equiv="refresh" content="2"><p>Your order is {order.state}.'
        if download_code := self.download_codes.get(order.id):
            body += (
                f'<p>Download code: {download_code}<form method="post" action="{order.id}/refund">'
            )
            body += "<button>Request a refund</button></form>"
        return render_page(body)

    async def handle_refund(self, request: web.Request) -> web.Response:
        order_id = request.match_info["id"]
        try:
            await self.ledgerhook.refund_order(order_id, "requested by the customer")
        except (Conflict, NotFound) as error:
            return render_page(f"<p>{escape(error.detail)}")
        raise web.HTTPSeeOther(f"/orders/{order_id}")


def render_page(body: str) -> web.Response:
    return web.Response(text=f"<!doctype html><h1>The e-book</h1>{body}", content_type="text/html")


async def create_app() -> web.Application:
    shop = Shop(Ledgerhook())
    shop.app.on_cleanup.append(lambda _app: shop.ledgerhook.close())
    await shop.subscribe(f"http://127.0.0.1:{PORT}")
    return shop.app


if __name__ == "__main__":
    web.run_app(create_app(), host="127.0.0.1", port=PORT)
