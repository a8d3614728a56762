"""Stripe: Checkout Sessions, PaymentIntents, refunds, disputes and the event list.

Amounts are kept as they are on the wire. Webhooks are signed by the official package.
"""

import secrets

import stripe

from tests.fakes.base import FakeProvider, ProviderApiError
from tests.fakes.records import DeliveryList, get_unix_time

PRICE_FIELD_PREFIX = "line_items[0][price_data]"
INTENT_STATUSES = {
    "pending": "processing",
    "succeeded": "succeeded",
    "failed": "requires_payment_method",
}
DISPUTE_STATUSES = {
    "inquiry": "warning_needs_response",
    "inquiry_closed": "warning_closed",
    "open": "needs_response",
    "won": "won",
    "lost": "lost",
}
DISPUTE_EVENTS = {
    "opened": "created",
    "withdrawn": "funds_withdrawn",
    "reinstated": "funds_reinstated",
    "closed": "closed",
}


def build_error(status, code, **extra_fields):
    error = {"type": "invalid_request_error", "code": code, "message": code.replace("_", " ")}
    return ProviderApiError(status, {"error": error | extra_fields})


def get_record(records, record_id):
    if record_id not in records:
        raise build_error(404, "resource_missing")
    return records[record_id]


def extract_nested_fields(form, prefix):
    return {key[len(prefix) + 1 : -1]: form[key] for key in form if key.startswith(prefix + "[")}


def build_page(documents, query):
    """Build one page of `documents`, newest first."""
    since, until = int(query.get("created[gte]", 0)), int(query.get("created[lte]", 2**40))
    documents = [
        document for document in reversed(documents) if since <= document["created"] <= until
    ]
    start = 0
    if "starting_after" in query:
        start = [document["id"] for document in documents].index(query["starting_after"]) + 1
    end = start + min(int(query.get("limit", 10)), 100)
    return {"object": "list", "data": documents[start:end], "has_more": end < len(documents)}


class FakeStripe(FakeProvider):
    provider_type = "stripe"
    idempotency_header = "Idempotency-Key"
    payment_prefix, refund_prefix, dispute_prefix = "pi_", "re_", "dp_"

    def __init__(self, *, livemode=False, **options):
        super().__init__(**options)
        self.livemode = livemode
        self.webhook_secret = f"whsec_{secrets.token_hex(16)}"
        self.api_key = f"sk_{'live' if livemode else 'test'}_{secrets.token_hex(12)}"
        self.credentials = {"api_key": self.api_key, "webhook_secrets": [self.webhook_secret]}
        self.events = []
        self.balance_currency = None
        """The currency of balance transactions and their fees; by default the payment's."""
        self._reported_refund_ids = set()
        self.saved_methods = {}
        """Maps a payment method id to the id of its customer."""

    def get_routes(self):
        return [
            ("POST", "/v1/checkout/sessions", self.handle_checkout),
            ("GET", "/v1/checkout/sessions/{session_id}", self.handle_get_checkout),
            ("POST", "/v1/checkout/sessions/{session_id}/expire", self.handle_cancel_checkout),
            ("POST", "/v1/payment_intents", self.handle_charge),
            ("GET", "/v1/payment_intents", self.handle_list_payments),
            ("GET", "/v1/payment_intents/{intent_id}", self.handle_get_payment),
            ("POST", "/v1/refunds", self.handle_refund),
            ("GET", "/v1/refunds", self.handle_list_refunds),
            ("GET", "/v1/refunds/{refund_id}", self.handle_get_refund),
            ("GET", "/v1/events", self.handle_list_events),
            ("GET", "/v1/disputes", self.handle_list_disputes),
        ]

    async def parse_request(self, request):
        if request.headers.get("Authorization") != f"Bearer {self.api_key}":
            raise build_error(401, "api_key_invalid")
        return {**request.query, **await request.post()}

    def sign_body(self, body):
        header = stripe.WebhookSignature.generate_signature_header(
            payload=body.decode(), secret=self.webhook_secret
        )
        return {"Stripe-Signature": header}

    def build_key_reuse_response(self, _first_response):
        return 400, {"error": {"type": "idempotency_error", "message": "The parameters differ."}}

    def start_delayed_payment(self, checkout):
        """Complete the session of `checkout` with a delayed method; the payment stays pending."""
        payment = self.start_payment_attempt(checkout)
        payment.checkout.status = "complete"
        payment.request = payment.request | {"delayed": True}
        return self.set_payment_status(payment, "pending")

    def expire_checkout(self, checkout):
        checkout = self.get_checkout(checkout)
        checkout.status = "expired"
        delivery = self.emit_event("checkout.session.expired", self.build_session(checkout))
        return DeliveryList(checkout.id, [delivery])

    # API handlers

    def handle_checkout(self, form):
        if "success_url" not in form:
            raise build_error(400, "parameter_missing", param="success_url")
        if "expires_at" in form and not 1800 <= int(form["expires_at"]) - get_unix_time() <= 86400:
            raise build_error(400, "parameter_invalid_integer", param="expires_at")
        amount_minor = int(form[f"{PRICE_FIELD_PREFIX}[unit_amount]"]) * int(
            form["line_items[0][quantity]"]
        )
        currency = form[f"{PRICE_FIELD_PREFIX}[currency]"].upper()
        return self.build_session(
            self.add_checkout(self.generate_id("cs_"), amount_minor, currency, form)
        )

    def handle_get_checkout(self, query, session_id):
        return self.build_session(get_record(self.checkouts, session_id))

    def handle_cancel_checkout(self, form, session_id):
        checkout = get_record(self.checkouts, session_id)
        if checkout.status != "open":
            raise build_error(400, "checkout_session_not_open")
        self.expire_checkout(session_id)
        return self.build_session(checkout)

    def handle_charge(self, form):
        if get_record(self.saved_methods, form["payment_method"]) != form["customer"]:
            raise build_error(400, "payment_method_unexpected_state")
        payment = self.add_payment(int(form["amount"]), form["currency"].upper(), form)
        self.set_payment_status(payment, "failed" if self.decline_charges else "succeeded")
        if self.decline_charges:
            intent = self.build_intent(payment)
            raise build_error(402, "card_declined", type="card_error", payment_intent=intent)
        return self.build_intent(payment)

    def handle_get_payment(self, query, intent_id):
        payment = get_record(self.payments, intent_id)
        intent = self.build_intent(payment)
        expansion = query.get("expand[]", "")
        if expansion.startswith("latest_charge"):
            intent["latest_charge"] = self.build_charge(payment)
            if payment.status == "succeeded" and expansion.endswith(".balance_transaction"):
                intent["latest_charge"]["balance_transaction"] = self.build_balance_transaction(
                    payment.id, payment, payment.amount_minor, payment.fee_minor
                )
        return intent

    def handle_list_payments(self, query):
        intents = [
            self.build_intent(payment)
            for payment in self.payments.values()
            if query.get("customer") in (None, self.get_customer_id(payment))
        ]
        return build_page(intents, query)

    def handle_refund(self, form):
        payment = get_record(self.payments, form.get("payment_intent"))
        if payment.withdrawn_minor:
            raise build_error(400, "charge_disputed")
        if payment.held_minor <= 0:
            raise build_error(400, "charge_already_refunded")
        amount_minor = int(form.get("amount", payment.held_minor))
        if not 0 < amount_minor <= payment.held_minor:
            raise build_error(400, "amount_too_large", param="amount")
        if not self.debit_refund_funds(amount_minor):
            raise build_error(400, "balance_insufficient")
        refund = self.add_refund(payment, amount_minor, form)
        self.emit_refund_webhooks(refund)
        return self.build_refund(refund)

    def handle_get_refund(self, query, refund_id):
        return self.build_refund(get_record(self.refunds, refund_id))

    def handle_list_refunds(self, query):
        refunds = self.refunds.values()
        if "payment_intent" in query:
            refunds = get_record(self.payments, query["payment_intent"]).refunds
        return build_page([self.build_refund(refund) for refund in refunds], query)

    def handle_list_events(self, query):
        types = {value for key, value in query.items() if key.startswith("types[")}
        oldest_time = get_unix_time() - 30 * 86400
        events = [event for event in self.events if event["created"] >= oldest_time]
        return build_page([event for event in events if not types or event["type"] in types], query)

    def handle_list_disputes(self, query):
        disputes = self.disputes.values()
        if "payment_intent" in query:
            disputes = get_record(self.payments, query["payment_intent"]).disputes
        return build_page([self.build_dispute(dispute) for dispute in disputes], query)

    # Webhooks

    def emit_event(self, event_type, document):
        event = {
            "id": self.generate_id("evt_"),
            "object": "event",
            "api_version": stripe.api_version,
            "created": get_unix_time(),
            "livemode": self.livemode,
            "type": event_type,
            "data": {"object": document},
        }
        self.events.append(event)
        return self.emit_webhook(event_type, event)

    def emit_payment_webhooks(self, payment):
        """Emit the intent's event first, so that `[0]` alone reports the change."""
        is_paid = payment.status == "succeeded"
        if is_paid and payment.request.get("payment_intent_data[setup_future_usage]"):
            payment.saved_method = f"pm_{payment.id[3:]}"
            self.saved_methods[payment.saved_method] = self.get_customer_id(payment)
        event_suffix = {"pending": "processing", "failed": "payment_failed"}.get(payment.status)
        deliveries = [
            self.emit_event(
                f"payment_intent.{event_suffix or 'succeeded'}", self.build_intent(payment)
            ),
            self.emit_event(f"charge.{payment.status}", self.build_charge(payment)),
        ]
        if payment.checkout and payment.checkout.status == "complete":
            is_async_result = payment.request.get("delayed") and payment.status != "pending"
            event_suffix = f"async_payment_{payment.status}" if is_async_result else "completed"
            if is_async_result or payment.status != "failed":
                session = self.build_session(payment.checkout)
                deliveries.append(self.emit_event(f"checkout.session.{event_suffix}", session))
        return deliveries

    def emit_refund_webhooks(self, refund):
        event_suffix = "failed" if refund.status == "failed" else "updated"
        if refund.id not in self._reported_refund_ids:
            self._reported_refund_ids.add(refund.id)
            event_suffix = "created"
        deliveries = [self.emit_event(f"refund.{event_suffix}", self.build_refund(refund))]
        if event_suffix == "created" and refund.status != "failed":
            deliveries.append(self.emit_event("charge.refunded", self.build_charge(refund.payment)))
        return deliveries

    def emit_dispute_webhooks(self, dispute, change):
        return [
            self.emit_event(f"charge.dispute.{DISPUTE_EVENTS[change]}", self.build_dispute(dispute))
        ]

    # Objects

    def build_dispute(self, dispute):
        return self.build_common_fields(
            dispute.payment, "dispute", dispute.id, dispute.created_at
        ) | {
            "amount": dispute.amount_minor,
            "charge": f"ch_{dispute.payment.id[3:]}",
            "reason": "fraudulent",
            "status": DISPUTE_STATUSES[dispute.status],
            "balance_transactions": [
                self.build_balance_transaction(
                    f"{dispute.id}_{index}", dispute.payment, *transaction
                )
                for index, transaction in enumerate(dispute.balance_transactions)
            ],
        }

    def build_common_fields(self, payment, object_name, object_id, created_at):
        return {
            "id": object_id,
            "object": object_name,
            "created": created_at,
            "currency": payment.currency.lower(),
            "livemode": self.livemode,
            "payment_intent": payment.id,
        }

    def get_customer_id(self, payment):
        if payment.request.get("customer_creation") == "always":
            return f"cus_{payment.id[3:]}"
        return payment.request.get("customer")

    def get_metadata(self, payment):
        prefix = "payment_intent_data[metadata]" if payment.checkout else "metadata"
        return extract_nested_fields(payment.request, prefix)

    def build_session(self, checkout):
        payment = self.payments.get(checkout.payment_id)
        is_paid = payment and payment.status == "succeeded"
        return {
            "id": checkout.id,
            "object": "checkout.session",
            "created": checkout.created_at,
            "livemode": self.livemode,
            "mode": "payment",
            "status": checkout.status,
            "payment_status": "paid" if is_paid else "unpaid",
            "amount_total": (payment or checkout).amount_minor,
            "currency": (payment or checkout).currency.lower(),
            "client_reference_id": checkout.request.get("client_reference_id"),
            "customer": payment and self.get_customer_id(payment),
            "metadata": extract_nested_fields(checkout.request, "metadata"),
            "payment_intent": checkout.payment_id,
            "url": checkout.url if checkout.status == "open" else None,
        }

    def build_intent(self, payment):
        decline_error = {"type": "card_error", "code": "card_declined", "message": "Declined."}
        return {
            "id": payment.id,
            "object": "payment_intent",
            "created": payment.created_at,
            "livemode": self.livemode,
            "status": INTENT_STATUSES[payment.status],
            "amount": (payment.checkout or payment).amount_minor,
            "amount_received": payment.amount_minor if payment.status == "succeeded" else 0,
            "currency": payment.currency.lower(),
            "customer": self.get_customer_id(payment),
            "payment_method": payment.request.get("payment_method", f"pm_{payment.id[3:]}"),
            "setup_future_usage": payment.request.get("payment_intent_data[setup_future_usage]"),
            "latest_charge": f"ch_{payment.id[3:]}",
            "last_payment_error": decline_error if payment.status == "failed" else None,
            "metadata": self.get_metadata(payment),
        }

    def build_charge(self, payment):
        is_paid = payment.status == "succeeded"
        return self.build_common_fields(
            payment, "charge", f"ch_{payment.id[3:]}", payment.created_at
        ) | {
            "status": payment.status,
            "paid": is_paid,
            "captured": is_paid,
            "amount": payment.amount_minor,
            "amount_captured": payment.amount_minor if is_paid else 0,
            "amount_refunded": payment.refunded_minor,
            "balance_transaction": f"txn_{payment.id}" if is_paid else None,
            "metadata": self.get_metadata(payment),
        }

    def build_refund(self, refund):
        document = self.build_common_fields(
            refund.payment, "refund", refund.id, refund.created_at
        ) | {
            "amount": refund.amount_minor,
            "charge": f"ch_{refund.payment.id[3:]}",
            "status": refund.status,
            "metadata": extract_nested_fields(refund.request, "metadata"),
        }
        del document["livemode"]  # Stripe's refund object has none.
        return document | ({"failure_reason": "declined"} if refund.status == "failed" else {})

    def build_balance_transaction(self, source_id, payment, amount_minor, fee_minor):
        return {
            "id": f"txn_{source_id}",
            "object": "balance_transaction",
            "amount": amount_minor,
            "fee": fee_minor,
            "net": amount_minor - fee_minor,
            "currency": (self.balance_currency or payment.currency).lower(),
        }
