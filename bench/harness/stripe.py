"""Simulated Stripe: payments, their signed webhooks, and a stub API server."""

import hashlib
import hmac
import json
import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from bench.harness.load import render_request

PROVIDER = "stripe"
API_KEY = "sk_test_bench"
WEBHOOK_SECRET = "whsec_bench"
CURRENCY = "USD"
BODY_BYTES = 2048


@dataclass(slots=True)
class Payment:
    """A PaymentIntent. `create_orders` sets Ledgerhook's `order_id` and `payment_id`."""

    number: int
    customer_id: str
    amount_minor: int
    order_id: str | None = None
    payment_id: str | None = None

    @property
    def reference(self):
        return make_object_id("pi", self.number)


def build_payments(count, *, customer_count, first_number=0):
    """Return `count` deterministic payments. Use `first_number` to keep series disjoint."""
    return [
        Payment(number, f"customer-{number % customer_count}", 500 + number * 37 % 9500)
        for number in range(first_number, first_number + count)
    ]


def make_object_id(prefix, number):
    # Uniformly distributed like real ids: sequential ids would understate index costs.
    return f"{prefix}_{hashlib.sha256(f'{prefix}{number}'.encode()).hexdigest()[:24]}"


def build_succeeded_webhook(payment, body_bytes=BODY_BYTES):
    """Return a signed `payment_intent.succeeded` request, valid for five minutes."""
    intent = _build_payment_intent(payment)
    event = {
        "id": make_object_id("evt", payment.number),
        "object": "event",
        "api_version": "2025-03-31.basil",
        "created": int(time.time()),
        "data": {"object": intent},
        "livemode": False,
        "pending_webhooks": 1,
        "request": {"id": make_object_id("req", payment.number), "idempotency_key": None},
        "type": "payment_intent.succeeded",
    }
    # Pad to `body_bytes` with metadata, which a receiver must parse and cannot compress.
    padding_hash = hashlib.shake_128(payment.reference.encode())
    padding_bytes = max(0, body_bytes - len(json.dumps(event)))
    padding = padding_hash.hexdigest(padding_bytes // 2)
    intent["metadata"] = {
        f"note_{offset}": padding[offset : offset + 400] for offset in range(0, len(padding), 417)
    }
    return build_signed_request(json.dumps(event).encode())


def build_signed_request(body):
    now = int(time.time())
    digest = hmac.digest(WEBHOOK_SECRET.encode(), b"%d.%s" % (now, body), "sha256").hex()
    headers = {"Stripe-Signature": f"t={now},v1={digest}", "User-Agent": "Stripe/1.0"}
    return render_request("POST", f"/v1/webhooks/{PROVIDER}", body, headers)


def _build_payment_intent(payment):
    return {
        "id": payment.reference,
        "object": "payment_intent",
        "amount": payment.amount_minor,
        "amount_capturable": 0,
        "amount_details": {"tip": {}},
        "amount_received": payment.amount_minor,
        "application": None,
        "application_fee_amount": None,
        "automatic_payment_methods": {"allow_redirects": "always", "enabled": True},
        "canceled_at": None,
        "cancellation_reason": None,
        "capture_method": "automatic_async",
        "client_secret": f"{payment.reference}_{make_object_id('secret', payment.number)}",
        "confirmation_method": "automatic",
        "created": int(time.time()),
        "currency": CURRENCY.lower(),
        "customer": make_object_id("cus", payment.customer_id),
        "description": f"Order {payment.number}",
        "last_payment_error": None,
        "latest_charge": make_object_id("ch", payment.number),
        "livemode": False,
        "metadata": {},
        "next_action": None,
        "on_behalf_of": None,
        "payment_method": make_object_id("pm", payment.number),
        "payment_method_options": {
            "card": {
                "installments": None,
                "mandate_options": None,
                "network": None,
                "request_three_d_secure": "automatic",
            },
            "link": {"persistent_token": None},
        },
        "payment_method_types": ["card", "link"],
        "processing": None,
        "receipt_email": f"{payment.customer_id}@example.com",
        "review": None,
        "setup_future_usage": None,
        "shipping": {
            "address": {
                "city": "Springfield",
                "country": "US",
                "line1": f"{payment.number % 900 + 1} Example Street",
                "line2": None,
                "postal_code": "62701",
                "state": "IL",
            },
            "carrier": None,
            "name": payment.customer_id,
            "phone": None,
            "tracking_number": None,
        },
        "source": None,
        "statement_descriptor": None,
        "statement_descriptor_suffix": None,
        "status": "succeeded",
        "transfer_data": None,
        "transfer_group": None,
    }


class _UnavailableHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.calls.append(self.path)
        self.send_error(503)

    do_POST = do_GET

    def log_message(self, *_):
        pass


@contextmanager
def serve_unavailable_api():
    """Serve a loopback stub of Stripe's API, so that no request leaves the machine.

    It returns 503. The yielded server has `server_port`, and `calls` lists the requested paths.
    """
    with ThreadingHTTPServer(("127.0.0.1", 0), _UnavailableHandler) as server:
        server.calls = []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
