"""Crypto Pay: invoices priced in fiat and paid in USDT. It has no refunds."""

import hashlib
import hmac
import secrets

from tests.fakes.base import FakeProvider, ProviderApiError
from tests.fakes.records import (
    format_decimal,
    format_iso_timestamp,
    get_unix_time,
    parse_minor_units,
)


def build_error(status, name):
    return ProviderApiError(status, {"ok": False, "error": {"code": status, "name": name}})


class FakeCryptoPay(FakeProvider):
    provider_type = "cryptopay"
    currency = "USD"
    payment_prefix = ""

    def __init__(self, **options):
        super().__init__(**options)
        self.credentials = {"token": f"4242:AA{secrets.token_hex(16)}"}
        self.update_id = 7
        """Constant, because Crypto Pay's `update_id` is not unique either."""

    def get_routes(self):
        return [
            ("*", "/api/createInvoice", self.handle_checkout),
            ("*", "/api/getInvoices", self.handle_get_payment),
            ("*", "/api/deleteInvoice", self.handle_cancel_checkout),
            ("*", "/api/getMe", self.handle_credential_check),
        ]

    async def parse_request(self, request):
        if request.headers.get("Crypto-Pay-API-Token") != self.credentials["token"]:
            raise build_error(401, "UNAUTHORIZED")
        return await request.json() if request.body_exists else dict(request.query)

    def sign_body(self, body):
        key = hashlib.sha256(self.credentials["token"].encode()).digest()
        return {"Crypto-Pay-Api-Signature": hmac.new(key, body, "sha256").hexdigest()}

    def handle_checkout(self, query):
        if query.get("currency_type") != "fiat" or query.get("fiat") not in ("USD", "EUR", "RUB"):
            raise build_error(400, "FIAT_INVALID")
        if not 1 <= int(query.get("expires_in", 1)) <= 2678400:
            raise build_error(400, "EXPIRES_IN_INVALID")
        price = parse_minor_units(query["amount"]), query["fiat"]
        checkout = self.add_checkout(self.generate_id(), *price, query)
        payment = self.add_payment(*price, query, checkout, checkout.id)
        return {"ok": True, "result": self.build_invoice(payment)}

    def handle_get_payment(self, query):
        payments = list(reversed(self.payments.values()))
        if "invoice_ids" in query:
            requested_ids = str(query["invoice_ids"]).split(",")
            payments = [
                self.payments[invoice_id]
                for invoice_id in requested_ids
                if invoice_id in self.payments
            ]
        invoices = [self.build_invoice(payment) for payment in payments]
        invoices = [
            invoice for invoice in invoices if query.get("status") in (None, invoice["status"])
        ]
        start = int(query.get("offset", 0))
        items = invoices[start : start + min(int(query.get("count", 100)), 1000)]
        return {"ok": True, "result": {"items": items}}

    def handle_cancel_checkout(self, query):
        payment = self.payments.get(str(query["invoice_id"]))
        if not payment or payment.status == "succeeded":
            raise build_error(400, "INVOICE_NOT_FOUND")
        payment.checkout.status = "expired"
        del self.payments[payment.id]
        return {"ok": True, "result": True}

    def handle_credential_check(self, query):
        bot = "CryptoTestnetBot"
        app = {"app_id": 4242, "name": "Shop", "payment_processing_bot_username": bot}
        return {"ok": True, "result": app}

    def expire_checkout(self, checkout):
        self.get_checkout(checkout).status = "expired"
        return []

    def emit_payment_webhooks(self, payment):
        if payment.status != "succeeded":
            return []
        update = {
            "update_id": self.update_id,
            "update_type": "invoice_paid",
            "request_date": format_iso_timestamp(get_unix_time()),
            "payload": self.build_invoice(payment),
        }
        return [self.emit_webhook("invoice_paid", update)]

    def build_invoice(self, payment):
        url = payment.checkout.url
        invoice = {
            "invoice_id": int(payment.id),
            "hash": f"IV{payment.id}",
            "status": "expired" if payment.checkout.status == "expired" else "active",
            "currency_type": "fiat",
            "fiat": payment.currency,
            "amount": format_decimal(payment.amount_minor).rstrip("0").rstrip("."),
            "bot_invoice_url": url,
            "mini_app_invoice_url": url,
            "web_app_invoice_url": url,
            "created_at": format_iso_timestamp(payment.created_at),
            "allow_comments": True,
            "allow_anonymous": True,
            "payload": payment.request.get("payload"),
        }
        if payment.status == "succeeded":
            invoice |= {
                "status": "paid",
                "paid_at": format_iso_timestamp(get_unix_time()),
                "paid_asset": "USDT",
                "paid_amount": format_decimal(payment.amount_minor * 2),
                "paid_fiat_rate": "0.5",
                "fee_asset": "USDT",
                "fee_amount": format_decimal(payment.fee_minor * 2),
            }
        return invoice
