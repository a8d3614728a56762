"""Adyen: payment links, and outcomes by webhook only. Items are signed by the official package."""

import secrets

from Adyen.util import generate_notification_sig

from tests.fakes.base import FakeProvider, ProviderApiError
from tests.fakes.records import format_iso_timestamp, get_unix_time

DISPUTE_EVENTS = {"withdrawn": "CHARGEBACK", "reinstated": "CHARGEBACK_REVERSED"}
DISPUTE_STATUS_EVENTS = {
    "inquiry": "REQUEST_FOR_INFORMATION",
    "open": "NOTIFICATION_OF_CHARGEBACK",
    "won": "ISSUER_RESPONSE_TIMEFRAME_EXPIRED",
    "lost": "DISPUTE_DEFENSE_PERIOD_ENDED",
}
LINK_STATUSES = {"open": "active", "complete": "completed", "expired": "expired"}


def build_error(status, code, message):
    return ProviderApiError(status, {"status": status, "errorCode": code, "message": message})


class FakeAdyen(FakeProvider):
    provider_type = "adyen"
    idempotency_header = "Idempotency-Key"
    key_lifetime_seconds = 7 * 86400
    payment_prefix, refund_prefix, dispute_prefix = "PSP", "REF", "DSP"

    def __init__(self, **options):
        super().__init__(**options)
        self.hmac_key = secrets.token_hex(32).upper()
        self.credentials = {
            "api_key": secrets.token_urlsafe(32),
            "merchant_account": "Shop",
            "hmac_keys": [self.hmac_key],
        }
        self._reported_refund_ids = set()

    def get_routes(self):
        return [
            ("POST", "/paymentLinks", self.handle_checkout),
            ("GET", "/paymentLinks/{link_id}", self.handle_get_checkout),
            ("PATCH", "/paymentLinks/{link_id}", self.handle_cancel_checkout),
            ("POST", "/payments/{payment_id}/refunds", self.handle_refund),
            ("POST", "/paymentMethods", self.handle_credential_check),
        ]

    async def parse_request(self, request):
        if request.headers.get("X-API-Key") != self.credentials["api_key"]:
            raise build_error(401, "000", "Unauthorized")
        body = await request.json() if request.body_exists else {}
        if request.method == "POST" and body["merchantAccount"] != "Shop":
            raise build_error(403, "901", "Invalid Merchant Account")
        return body

    # API handlers

    def handle_checkout(self, body):
        amount = body["amount"]
        checkout = self.add_checkout(
            self.generate_id("PL"), amount["value"], amount["currency"], body
        )
        return self.handle_get_checkout(body, checkout.id)

    def handle_get_checkout(self, body, link_id):
        checkout = self.checkouts[link_id]
        status = LINK_STATUSES[checkout.status]
        return checkout.request | {"id": link_id, "url": checkout.url, "status": status}

    def handle_cancel_checkout(self, body, link_id):
        if self.checkouts[link_id].status != "open" or body != {"status": "expired"}:
            raise build_error(422, "000", "The link cannot be updated")
        self.checkouts[link_id].status = "expired"
        return self.handle_get_checkout(body, link_id)

    def handle_refund(self, body, payment_id):
        if payment_id not in self.payments:
            raise build_error(422, "167", "Original pspReference required for this operation")
        payment, amount_minor = self.payments[payment_id], body["amount"]["value"]
        status = None if amount_minor <= payment.held_minor else "failed"
        refund = self.add_refund_if_funded(payment, amount_minor, body, status)
        self.emit_refund_webhooks(refund)
        references = {"pspReference": refund.id, "paymentPspReference": payment_id}
        return body | references | {"status": "received"}

    def handle_credential_check(self, body):
        return {"paymentMethods": [{"type": "scheme", "name": "Cards"}]}

    # Webhooks

    def start_payment_attempt(self, url_or_id):
        """Start a new payment, because Adyen gives each attempt its own reference."""
        self.get_checkout(url_or_id).payment_id = None
        return super().start_payment_attempt(url_or_id)

    def build_notification_item(self, code, record, payment, *, success=True, **overrides):
        item = {
            "eventCode": code,
            "success": str(success).lower(),
            "pspReference": record.id,
            "merchantAccountCode": self.credentials["merchant_account"],
            "merchantReference": payment.request.get("reference", "another-system"),
            "amount": {"value": record.amount_minor, "currency": payment.currency},
            "eventDate": format_iso_timestamp(get_unix_time()),
            **({} if record is payment else {"originalReference": payment.id}),
            **overrides,
        }
        signature = generate_notification_sig(item, self.hmac_key).decode()
        return item | {"additionalData": {"hmacSignature": signature}}

    def emit_notification(self, *items):
        wrapped_items = [{"NotificationRequestItem": item} for item in items]
        return [
            self.emit_webhook(
                items[0]["eventCode"], {"live": "false", "notificationItems": wrapped_items}
            )
        ]

    def emit_payment_webhooks(self, payment):
        payment.fee_minor = 0
        is_paid = payment.status == "succeeded"
        return self.emit_notification(
            self.build_notification_item("AUTHORISATION", payment, payment, success=is_paid)
        )

    def emit_refund_webhooks(self, refund):
        if refund.status == "pending":
            return []
        is_reversed = refund.status == "failed" and refund.id in self._reported_refund_ids
        self._reported_refund_ids.add(refund.id)
        overrides = {"merchantReference": refund.request["reference"]} if refund.request else {}
        if refund.id in self.unfunded_refund_ids:
            overrides["reason"] = "Insufficient in-process funds on account"
        code = "REFUND_FAILED" if is_reversed else "REFUND"
        is_success = is_reversed or refund.status == "succeeded"
        return self.emit_notification(
            self.build_notification_item(
                code, refund, refund.payment, success=is_success, **overrides
            )
        )

    def emit_dispute_webhooks(self, dispute, change):
        dispute.fee_minor = 0
        code = DISPUTE_EVENTS.get(change) or DISPUTE_STATUS_EVENTS.get(dispute.status)
        return (
            self.emit_notification(self.build_notification_item(code, dispute, dispute.payment))
            if code
            else []
        )
