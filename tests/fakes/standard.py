"""An in-house gateway, as docs/gateway.md describes it. The official package does the signing."""

import base64
import secrets
from datetime import UTC, datetime

from standardwebhooks import Webhook, WebhookVerificationError

from tests.fakes.base import FakeProvider, ProviderApiError


class FakeStandard(FakeProvider):
    provider_type = "standard"
    idempotency_header = "webhook-id"
    key_lifetime_seconds = 7 * 86400

    def __init__(self, **options):
        super().__init__(**options)
        secret = "whsec_" + base64.b64encode(secrets.token_bytes(32)).decode()
        self.credentials = {"webhook_secrets": [secret]}
        self._signer = Webhook(secret)
        self._refunds_by_request = {}

    def get_routes(self):
        return [
            ("POST", "/checkouts", self.handle_checkout),
            ("POST", "/refunds", self.handle_refund),
            ("GET", "/refunds/{refund_id}", self.handle_get_refund),
        ]

    async def parse_request(self, request):
        try:
            body = await request.read()
            self._signer.verify(body, dict(request.headers), json_parse=False)
        except WebhookVerificationError:
            raise ProviderApiError(401, {}) from None
        return await request.json() if body else {}

    def handle_checkout(self, body):
        checkout = self.add_checkout(
            self.generate_id(), body["amount_minor"], body["currency"], body
        )
        return {"checkout_url": checkout.url}

    def handle_refund(self, body):
        payment = self.payments[body["payment_reference"]]
        if body["amount_minor"] > payment.held_minor:
            raise ProviderApiError(422, {})
        refund = self.add_refund(payment, body["amount_minor"], body)
        self._refunds_by_request[body["refund_id"]] = refund
        self.emit_refund_webhooks(refund)
        return self.handle_get_refund({}, body["refund_id"])

    def handle_get_refund(self, query, refund_id):
        if refund := self._refunds_by_request.get(refund_id):
            return {"reference": refund.id, "status": refund.status}
        raise ProviderApiError(404, {})

    def emit_event(self, event_type, record, currency, **data):
        event_id = self.generate_id("msg_")

        def sign_body(body):
            signed_at = datetime.now(UTC)
            return {
                "webhook-id": event_id,
                "webhook-timestamp": str(int(signed_at.timestamp())),
                "webhook-signature": self._signer.sign(event_id, signed_at, body.decode()),
            }

        data |= {"reference": record.id, "amount_minor": record.amount_minor, "currency": currency}
        return [self.emit_webhook(event_type, {"type": event_type, "data": data}, sign_body)]

    def emit_payment_webhooks(self, payment):
        event_fields = {
            "payment_id": payment.request.get("payment_id"),
            "fee_minor": payment.fee_minor,
        }
        return self.emit_event(
            f"payment.{payment.status}", payment, payment.currency, **event_fields
        )

    def emit_refund_webhooks(self, refund):
        payment = refund.payment
        event_fields = {
            "payment_reference": payment.id,
            "refund_id": refund.request.get("refund_id"),
        }
        return self.emit_event(f"refund.{refund.status}", refund, payment.currency, **event_fields)

    def emit_dispute_webhooks(self, dispute, change):
        amounts_minor = [amount_minor for amount_minor, _ in dispute.balance_transactions]
        return self.emit_event(
            "dispute.updated",
            dispute,
            dispute.payment.currency,
            payment_reference=dispute.payment.id,
            status=dispute.status.removeprefix("inquiry_"),
            withdrawn_minor=-sum(
                amount_minor for amount_minor in amounts_minor if amount_minor < 0
            ),
            reinstated_minor=sum(
                amount_minor for amount_minor in amounts_minor if amount_minor > 0
            ),
            fee_minor=dispute.fee_minor,
        )
