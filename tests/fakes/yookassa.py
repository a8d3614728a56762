"""YooKassa: a checkout is the payment itself, and notifications are unsigned."""

import secrets
from base64 import b64encode
from datetime import datetime

from tests.fakes.base import FakeProvider, ProviderApiError
from tests.fakes.records import (
    DeliveryList,
    format_decimal,
    format_iso_timestamp,
    parse_minor_units,
)

STATUSES = {"authorized": "waiting_for_capture", "failed": "canceled"}


def build_error(status, code, description=""):
    return ProviderApiError(
        status, {"type": "error", "code": code, "description": description or code}
    )


def get_record(records, record_id):
    if record_id not in records:
        raise build_error(404, "not_found")
    return records[record_id]


def build_amount(amount_minor, currency):
    return {"value": format_decimal(amount_minor), "currency": currency}


def build_page(records, serialize_record, query):
    since = datetime.fromisoformat(
        query.get("created_at.gte") or query.get("captured_at.gte") or format_iso_timestamp(0)
    ).timestamp()
    records = [record for record in reversed(list(records)) if record.created_at >= since]
    start = int(query.get("cursor", 0))
    end = start + min(int(query.get("limit", 10)), 100)
    cursor_fields = {"next_cursor": str(end)} if end < len(records) else {}
    return {
        "type": "list",
        "items": [serialize_record(record) for record in records[start:end]],
        **cursor_fields,
    }


class FakeYooKassa(FakeProvider):
    provider_type = "yookassa"
    currency = "RUB"
    idempotency_header = "Idempotence-Key"
    payment_prefix = "30aa0000-000f-5000-8000-"
    refund_prefix = "30bb0000-0015-5000-8000-"

    def __init__(self, *, requires_receipt=False, **options):
        super().__init__(**options)
        self.requires_receipt = requires_receipt
        self.credentials = {"shop_id": "100500", "secret_key": f"test_{secrets.token_hex(16)}"}
        self.saved_methods = set()

    def get_routes(self):
        return [
            ("POST", "/payments", self.handle_checkout),
            ("GET", "/payments", self.handle_list_payments),
            ("GET", "/payments/{payment_id}", self.handle_get_payment),
            ("POST", "/refunds", self.handle_refund),
            ("GET", "/refunds", self.handle_list_refunds),
            ("GET", "/refunds/{refund_id}", self.handle_get_refund),
            ("GET", "/me", self.handle_credential_check),
        ]

    async def parse_request(self, request):
        basic_credentials = "{shop_id}:{secret_key}".format(**self.credentials).encode()
        if request.headers.get("Authorization") != f"Basic {b64encode(basic_credentials).decode()}":
            raise build_error(401, "invalid_credentials")
        if request.method == "GET":
            return dict(request.query)
        if not 0 < len(request.headers.get(self.idempotency_header, "")) <= 64:
            raise build_error(400, "invalid_request", "Idempotence key is missing or too long")
        return await request.json()

    def build_key_reuse_response(self, _first_response):
        status, error = build_error(400, "invalid_request", "Idempotence key duplicated").response
        return status, error | {"parameter": self.idempotency_header}

    def authorize_checkout(self, checkout):
        return self.set_payment_status(self.start_payment_attempt(checkout), "authorized")

    def generate_id(self, prefix=""):
        return prefix + super().generate_id()[1:]

    # API handlers

    def handle_checkout(self, body):
        amount_minor, currency = (
            parse_minor_units(body["amount"]["value"]),
            body["amount"]["currency"],
        )
        self.check_receipt(body, amount_minor)
        if len(body.get("description", "")) > 128:
            raise build_error(400, "invalid_request", "Description is too long")
        if "payment_method_id" in body:
            if body["payment_method_id"] not in self.saved_methods:
                raise build_error(400, "invalid_request", "Payment method is not saved")
            payment = self.add_payment(amount_minor, currency, body)
            self.set_payment_status(payment, "failed" if self.decline_charges else "succeeded")
            return self.build_payment(payment)
        if "return_url" not in body["confirmation"]:
            raise build_error(400, "invalid_request", "return_url is required")
        checkout = self.add_checkout(
            self.generate_id(self.payment_prefix), amount_minor, currency, body
        )
        return self.build_payment(
            self.add_payment(amount_minor, currency, body, checkout, checkout.id)
        )

    def handle_get_payment(self, query, payment_id):
        return self.build_payment(get_record(self.payments, payment_id))

    def handle_list_payments(self, query):
        return build_page(self.payments.values(), self.build_payment, query)

    def handle_refund(self, body):
        payment = get_record(self.payments, body["payment_id"])
        amount_minor = parse_minor_units(body["amount"]["value"])
        if not 0 < amount_minor <= payment.held_minor:
            raise build_error(400, "invalid_request", "The amount exceeds what can be refunded")
        if amount_minor < payment.amount_minor:
            self.check_receipt(body, amount_minor)
        refund = self.add_refund_if_funded(payment, amount_minor, body)
        self.emit_refund_webhooks(refund)
        return self.build_refund(refund)

    def handle_get_refund(self, query, refund_id):
        return self.build_refund(get_record(self.refunds, refund_id))

    def handle_list_refunds(self, query):
        refunds = self.refunds.values()
        if "payment_id" in query:
            refunds = get_record(self.payments, query["payment_id"]).refunds
        return build_page(refunds, self.build_refund, query)

    def handle_credential_check(self, query):
        return {"account_id": self.credentials["shop_id"], "status": "enabled", "test": True}

    def check_receipt(self, body, amount_minor):
        items = body.get("receipt", {}).get("items", [])
        total_minor = sum(
            parse_minor_units(item["amount"]["value"]) * float(item["quantity"]) for item in items
        )
        if self.requires_receipt and round(total_minor) != amount_minor:
            raise build_error(400, "invalid_request", "Receipt is missing or illegal")

    # Notifications and objects

    def emit_notification(self, object_name, document):
        event = f"{object_name}.{document['status']}"
        return [
            self.emit_webhook(event, {"type": "notification", "event": event, "object": document})
        ]

    def emit_payment_webhooks(self, payment):
        if payment.status == "succeeded" and payment.request.get("save_payment_method"):
            payment.saved_method = payment.id
            self.saved_methods.add(payment.id)
        return self.emit_notification("payment", self.build_payment(payment))

    def emit_refund_webhooks(self, refund):
        return (
            self.emit_notification("refund", self.build_refund(refund))
            if refund.status == "succeeded"
            else []
        )

    def expire_checkout(self, checkout):
        return DeliveryList(self.get_checkout(checkout).id, self.decline_checkout(checkout))

    def build_payment(self, payment):
        method_id = payment.request.get("payment_method_id", payment.id)
        document = {
            "id": payment.id,
            "status": STATUSES.get(payment.status, payment.status),
            "paid": payment.status in ("authorized", "succeeded"),
            "amount": build_amount(payment.amount_minor, payment.currency),
            "created_at": format_iso_timestamp(payment.created_at),
            "metadata": payment.request.get("metadata", {}),
            "recipient": {"account_id": self.credentials["shop_id"], "gateway_id": "100700"},
            "refundable": payment.held_minor > 0,
            "test": True,
        }
        if payment.status == "pending" and payment.checkout:
            url = payment.checkout.url
            document["confirmation"] = {"type": "redirect", "confirmation_url": url}
        if payment.status == "failed":
            reason = {"party": "payment_network", "reason": "insufficient_funds"}
            document["cancellation_details"] = reason
        if payment.status == "succeeded":
            is_saved = method_id in self.saved_methods
            document |= {
                "captured_at": format_iso_timestamp(payment.created_at),
                "income_amount": build_amount(
                    payment.amount_minor - payment.fee_minor, payment.currency
                ),
                "refunded_amount": build_amount(payment.refunded_minor, payment.currency),
                "payment_method": {"type": "bank_card", "id": method_id, "saved": is_saved},
            }
        return document

    def build_refund(self, refund):
        return {
            "id": refund.id,
            "payment_id": refund.payment.id,
            "status": STATUSES.get(refund.status, refund.status),
            "amount": build_amount(refund.amount_minor, refund.payment.currency),
            "created_at": format_iso_timestamp(refund.created_at),
            "metadata": refund.request.get("metadata", {}),
        } | (
            {"cancellation_details": {"party": "yoo_money", "reason": "insufficient_funds"}}
            if refund.id in self.unfunded_refund_ids
            else {}
        )
