"""The Stars subset of Telegram's Bot API. An invoice link can be paid any number of times."""

import itertools
import secrets

from tests.fakes.base import FakeProvider, ProviderApiError
from tests.fakes.records import get_unix_time

BUYER = {"id": 42, "is_bot": False, "first_name": "Buyer"}


def build_error(status, description):
    return ProviderApiError(status, {"ok": False, "error_code": status, "description": description})


class FakeTelegramStars(FakeProvider):
    provider_type = "telegram_stars"
    currency = "XTR"
    payment_prefix = "stx"

    def __init__(self, **options):
        super().__init__(**options)
        self.credentials = {
            "bot_token": f"123456:{secrets.token_urlsafe(26)}",
            "secret_token": secrets.token_urlsafe(24),
        }
        self.update_ids = itertools.count(9001)
        self.transactions = []

    def get_routes(self):
        path_prefix = f"/bot{self.credentials['bot_token']}"
        return [
            ("POST", f"{path_prefix}/createInvoiceLink", self.handle_checkout),
            ("POST", f"{path_prefix}/refundStarPayment", self.handle_refund),
            ("POST", f"{path_prefix}/getStarTransactions", self.handle_list_payments),
            ("POST", f"{path_prefix}/getMe", self.handle_credential_check),
            ("POST", "/{path:.*}", self.handle_unauthorized_request),
        ]

    async def parse_request(self, request):
        return await request.json()

    def sign_body(self, body):
        return {"X-Telegram-Bot-Api-Secret-Token": self.credentials["secret_token"]}

    def build_rate_limit_headers(self):
        return {}  # the Bot API documents only `parameters.retry_after`

    def build_rate_limit_error(self):
        parameters = {"retry_after": self.retry_after_seconds}
        return build_error(429, "Too Many Requests").response[1] | {"parameters": parameters}

    def emit_pre_checkout_query(self, checkout, amount_minor=None):
        checkout = self.get_checkout(checkout)
        query = {
            "id": self.generate_id(),
            "from": BUYER,
            "currency": checkout.currency,
            "total_amount": amount_minor or checkout.amount_minor,
            "invoice_payload": checkout.request["payload"],
        }
        return self.emit_update("pre_checkout_query", {"pre_checkout_query": query})

    def emit_chat_message(self, text):
        return self.emit_message("text", text)

    # API handlers

    def handle_checkout(self, body):
        [price] = body["prices"]
        if body["currency"] != "XTR":
            raise build_error(400, "Bad Request: PAYMENT_PROVIDER_INVALID")
        for name, max_length in ("title", 32), ("description", 255), ("payload", 128):
            if not 0 < len(body[name]) <= max_length:
                raise build_error(400, f"Bad Request: {name.upper()}_INVALID")
        checkout = self.add_checkout(self.generate_id("$"), price["amount"], "XTR", body)
        return {"ok": True, "result": checkout.url}

    def handle_refund(self, body):
        payment = self.payments.get(body["telegram_payment_charge_id"])
        if not payment or body["user_id"] != BUYER["id"]:
            raise build_error(400, "Bad Request: CHARGE_NOT_FOUND")
        if payment.refunds:
            raise build_error(400, "Bad Request: CHARGE_ALREADY_REFUNDED")
        self.emit_refund_webhooks(self.add_refund(payment, payment.amount_minor, body, "succeeded"))
        return {"ok": True, "result": True}

    def handle_list_payments(self, body):
        start = body.get("offset", 0)
        transactions = self.transactions[start : start + min(body.get("limit", 100), 100)]
        return {"ok": True, "result": {"transactions": transactions}}

    def handle_credential_check(self, body):
        bot = {"id": 123456, "is_bot": True, "first_name": "Shop", "username": "shop_bot"}
        return {"ok": True, "result": bot}

    def handle_unauthorized_request(self, body, path):
        raise build_error(401, "Unauthorized")

    # Updates

    def emit_update(self, name, content):
        return self.emit_webhook(name, {"update_id": next(self.update_ids), **content})

    def emit_message(self, name, content):
        chat = {"id": BUYER["id"], "type": "private"}
        message = {
            "message_id": 5,
            "date": get_unix_time(),
            "chat": chat,
            "from": BUYER,
            name: content,
        }
        return self.emit_update(name, {"message": message})

    def record_transaction(self, payment, name, partner_field):
        payload = payment.request.get("payload", "another-system")
        partner = {
            "type": "user",
            "transaction_type": "invoice_payment",
            "user": BUYER,
            "invoice_payload": payload,
        }
        self.transactions.append(
            {
                "id": payment.id,
                "amount": payment.amount_minor,
                "date": get_unix_time(),
                partner_field: partner,
            }
        )
        content = {
            "currency": payment.currency,
            "total_amount": payment.amount_minor,
            "invoice_payload": payload,
            "telegram_payment_charge_id": payment.id,
            "provider_payment_charge_id": f"42_{payment.id}",
        }
        return [self.emit_message(name, content)]

    def emit_payment_webhooks(self, payment):
        payment.fee_minor = 0
        is_paid = payment.status == "succeeded"
        return self.record_transaction(payment, "successful_payment", "source") if is_paid else []

    def emit_refund_webhooks(self, refund):
        return self.record_transaction(refund.payment, "refunded_payment", "receiver")
