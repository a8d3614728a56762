"""T-Bank: errors are HTTP 200, and a refund has no id of its own."""

import hashlib
import json
import secrets

from tests.fakes.base import FakeProvider, ProviderApiError

STATUSES = {"pending": "NEW", "authorized": "AUTHORIZED", "failed": "REJECTED"}


def compute_token(fields, password):
    signed_fields = {**fields, "Password": password}
    signed_fields.pop("Token", None)
    text = ""
    for _, value in sorted(signed_fields.items()):
        if isinstance(value, str | int):
            text += value if isinstance(value, str) else json.dumps(value)
    return hashlib.sha256(text.encode()).hexdigest()


def build_error(code, message):
    return ProviderApiError(200, {"Success": False, "ErrorCode": code, "Message": message})


class FakeTBank(FakeProvider):
    provider_type = "tbank"
    currency = "RUB"
    payment_prefix = ""

    def __init__(self, *, requires_receipt=False, **options):
        super().__init__(**options)
        self.requires_receipt = requires_receipt
        self.credentials = {"terminal_key": "1700000000DEMO", "password": secrets.token_hex(8)}
        self._cancellations = {}

    def get_routes(self):
        return [
            ("POST", "/Init", self.handle_checkout),
            ("POST", "/GetState", self.handle_get_payment),
            ("POST", "/CheckOrder", self.handle_credential_check),
            ("POST", "/Cancel", self.handle_refund),
        ]

    async def parse_request(self, request):
        body = await request.json()
        if body["TerminalKey"] != self.credentials["terminal_key"]:
            raise build_error("205", "Terminal not found")
        if body["Token"] != compute_token(body, self.credentials["password"]):
            raise build_error("204", "Wrong token")
        return body

    def clear_idempotency_keys(self):
        self._cancellations.clear()

    def authorize_checkout(self, checkout):
        return self.set_payment_status(self.start_payment_attempt(checkout), "authorized")

    # API handlers

    def handle_checkout(self, body):
        self.check_receipt(body)
        checkout = self.add_checkout(self.generate_id(), body["Amount"], "RUB", body)
        payment = self.add_payment(body["Amount"], "RUB", body, checkout, checkout.id)
        return self.build_state(payment) | {"PaymentURL": checkout.url}

    def handle_get_payment(self, body):
        return self.build_state(self.get_payment(body))

    def handle_credential_check(self, body):
        payments = [
            self.build_state(payment)
            for payment in self.payments.values()
            if payment.request.get("OrderId") == body["OrderId"]
        ]
        if not payments:
            raise build_error("914", "Payment not found")
        return {"Success": True, "ErrorCode": "0", "Payments": payments}

    def handle_refund(self, body):
        """Handle `Cancel`, which closes an unpaid payment and refunds a paid one."""
        payment, key = self.get_payment(body), body.get("ExternalRequestId")
        original_minor = payment.held_minor
        if payment.status == "pending":
            payment.checkout.status = "expired"
        elif key not in self._cancellations:
            amount_minor = body.get("Amount", payment.held_minor)
            if not 0 < amount_minor <= payment.held_minor:
                raise build_error("330", "The amount exceeds what can be returned")
            if amount_minor < payment.amount_minor:
                self.check_receipt(body)
            if not self.debit_refund_funds(amount_minor):
                raise build_error("1502", "Insufficient funds in the company's account")
            self.emit_refund_webhooks(self.add_refund(payment, amount_minor, body))
            if key:
                self._cancellations[key] = payment
        amounts = {"OriginalAmount": original_minor, "NewAmount": payment.held_minor}
        return self.build_state(payment) | amounts

    def get_payment(self, body):
        if str(body["PaymentId"]) not in self.payments:
            raise build_error("7", "Payment not found")
        return self.payments[str(body["PaymentId"])]

    def check_receipt(self, body):
        items = body.get("Receipt", {}).get("Items", [])
        if self.requires_receipt and sum(item["Amount"] for item in items) != body["Amount"]:
            raise build_error("308", "The receipt and the payment differ")

    # Notifications and objects

    def get_wire_status(self, payment):
        if payment.status == "pending" and payment.checkout.status == "expired":
            return "CANCELED"
        if any(refund.status == "pending" for refund in payment.refunds):
            return "ASYNC_REFUNDING"
        if payment.refunded_minor:
            return "PARTIAL_REFUNDED" if payment.held_minor else "REFUNDED"
        return STATUSES.get(payment.status, "CONFIRMED")

    def build_state(self, payment):
        return {
            "TerminalKey": self.credentials["terminal_key"],
            "Success": True,
            "ErrorCode": "0",
            "Status": self.get_wire_status(payment),
            "PaymentId": payment.id,
            "OrderId": payment.request.get("OrderId", "another-system"),
            "Amount": payment.amount_minor - payment.refunded_minor,
        }

    def emit_notification(self, payment, **overrides):
        fields = self.build_state(payment) | {
            "PaymentId": int(payment.id),
            "Pan": "430000******0777",
        }
        fields |= overrides
        fields["Token"] = compute_token(fields, self.credentials["password"])
        return self.emit_webhook(fields["Status"], fields)

    def emit_payment_webhooks(self, payment):
        payment.fee_minor = 0
        if payment.status == "failed":
            return [self.emit_notification(payment, Success=False, ErrorCode="1051")]
        deliveries = [self.emit_notification(payment)]
        if payment.status == "succeeded":
            deliveries.append(self.emit_notification(payment, Status="AUTHORIZED"))
        return deliveries

    def emit_refund_webhooks(self, refund):
        return [self.emit_notification(refund.payment)] if refund.status == "succeeded" else []
