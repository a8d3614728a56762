"""The server side of a provider's API, on loopback, with fault injection.

    async with FakeStripe() as fake:
        ...  # PUT fake.config to /v1/admin/providers/NAME, and create a checkout
        deliveries = fake.pay_checkout(checkout_url)  # post each .body and .headers, in any order
        fake.inject_fault(Fault.DROP_RESPONSE, operation="refund")
        ...  # request a refund
        assert len(fake.payments[deliveries.id].refunds) == 1

A fake never sends a webhook itself, and imports nothing from the product.
"""

import asyncio
import enum
import itertools
import json
import math
import secrets
import time
from collections import Counter
from dataclasses import dataclass

from aiohttp import web

from tests.fakes.records import Checkout, Delivery, DeliveryList, Dispute, Payment, Refund


class Fault(enum.Enum):
    DROP_RESPONSE = "takes effect, then aborts the connection"
    HANG = "no effect; aborts the connection at release_hung_requests()"
    HANG_AFTER = "takes effect; responds only at release_hung_requests()"
    RATE_LIMIT = "no effect; responds 429 with Retry-After"
    ERROR = "no effect; responds 500"
    ERROR_AFTER = "takes effect and responds 500; a retry gets the actual response"
    ERROR_CACHED = "takes effect and responds 500; a retry gets the cached 500"


class ProviderApiError(Exception):
    """Raised by an operation to respond with an error in the provider's format."""

    def __init__(self, status, document):
        self.response = status, document


@dataclass
class ScheduledFault:
    fault: Fault
    operation: str | None
    remaining_count: float


SERVER_ERROR_RESPONSE = 500, {"error": {"type": "api_error", "message": "Something went wrong."}}


class FakeProvider:
    """Subclasses define the wire format: `get_routes`, `parse_request`, `sign_body`, `emit_*`.

    Operations have the same names everywhere, for `inject_fault` and `call_counts`: checkout,
    get_checkout, cancel_checkout, get_payment, list_payments, charge, refund, get_refund,
    list_refunds, list_events and credential_check.
    """

    provider_type: str
    credentials: dict
    currency = "EUR"
    idempotency_header = None
    key_lifetime_seconds = 86400
    payment_prefix, refund_prefix, dispute_prefix = "payment-", "refund-", "dispute-"

    def __init__(self, *, latency_seconds=0.0, fee_bps=0):
        self.latency_seconds = latency_seconds
        self.fee_bps = fee_bps
        self.retry_after_seconds = 1
        """The `Retry-After` of a 429 response; None omits it."""
        self.rate_limit_per_second = None
        """A token bucket of one second's capacity, as Stripe describes its own."""
        self.throttled_count = self.in_flight_count = self.max_in_flight_count = 0
        self._tokens, self._refilled_at = 0, 0
        self.refund_status = "succeeded"
        """The initial status of refunds created through the API: succeeded, pending or failed."""
        self.refund_funds_minor = math.inf
        """What the merchant's balance can still pay for refunds."""
        self.unfunded_count, self.unfunded_refund_ids = 0, set()
        self.decline_charges = False
        self.settings = {}
        self.checkouts, self.payments, self.refunds, self.disputes = {}, {}, {}, {}
        self.deliveries = []
        """Every webhook so far, including those that API calls caused."""
        self.call_counts, self.fault_counts = Counter(), Counter()
        self._delivery_cursor = 0
        self._scheduled_faults = []
        self._cached_responses = {}
        self._release_event = asyncio.Event()
        self._id_counter = itertools.count(secrets.randbelow(10**6) * 10**6 + 10**12)

    async def __aenter__(self):
        app = web.Application()
        for method, path, operation in self.get_routes():
            app.router.add_route(method, path, self._build_handler(operation))
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, backlog=1024).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"
        return self

    async def __aexit__(self, *exception):
        self.release_hung_requests()
        await self._runner.cleanup()

    @property
    def config(self):
        """The body of `PUT /v1/admin/providers/{name}` that points at this fake."""
        return {
            "kind": self.provider_type,
            "credentials": self.credentials,
            "api_url": self.url,
            "settings": self.settings,
        }

    def get_balance_minor(self, currency=None):
        """Return the merchant's balance in `currency`, net of refunds, disputes and fees."""
        return sum(
            payment.held_minor - payment.fees_minor
            for payment in self.payments.values()
            if payment.currency == (currency or self.currency)
        )

    def take_deliveries(self):
        """Return the webhooks emitted since the previous call."""
        new_deliveries, self._delivery_cursor = (
            self.deliveries[self._delivery_cursor :],
            len(self.deliveries),
        )
        return new_deliveries

    # Faults

    def inject_fault(self, fault, *, operation=None, count=1):
        """Apply `fault` to the next `count` calls of `operation`, or of any operation."""
        self._scheduled_faults.append(ScheduledFault(fault, operation, count))

    def release_hung_requests(self):
        """Unblock the requests that are currently hanging."""
        self._release_event.set()
        self._release_event = asyncio.Event()

    def clear_faults(self):
        self._scheduled_faults.clear()
        self.release_hung_requests()

    def clear_idempotency_keys(self):
        self._cached_responses.clear()

    # Customer and dashboard actions

    def pay_checkout(self, checkout, amount_minor=None, *, currency=None):
        """Pay `checkout`, a URL or an id. A repeated call creates a second payment."""
        payment = self.start_payment_attempt(checkout)
        payment.amount_minor = amount_minor or payment.amount_minor
        payment.currency = currency or payment.currency
        payment.checkout.status = "complete"
        return self.set_payment_status(payment, "succeeded")

    def decline_checkout(self, checkout):
        return self.set_payment_status(self.start_payment_attempt(checkout), "failed")

    def create_direct_payment(self, amount_minor, currency=None):
        """Create a payment without a checkout, as the merchant's own code would."""
        payment = self.add_payment(amount_minor, currency or self.currency, {})
        return self.set_payment_status(payment, "succeeded")

    def create_dashboard_refund(self, payment_id, amount_minor=None):
        payment = self.payments[payment_id]
        refund = self.add_refund(payment, amount_minor or payment.held_minor, {}, "succeeded")
        return DeliveryList(refund.id, self.emit_refund_webhooks(refund))

    def finish_refund(self, refund_id, status="succeeded"):
        refund = self.refunds[refund_id]
        refund.status = status
        return DeliveryList(refund.id, self.emit_refund_webhooks(refund))

    def fail_refund(self, refund_id):
        """Fail the refund and restore its funds, whether it was pending or had succeeded."""
        return self.finish_refund(refund_id, "failed")

    def open_dispute(self, payment_id, amount_minor=None, *, inquiry=False):
        """Open a dispute. No funds are debited until `withdraw_dispute_funds`."""
        payment = self.payments[payment_id]
        dispute = Dispute(
            self.generate_id(self.dispute_prefix),
            payment,
            amount_minor or payment.amount_minor,
            "inquiry" if inquiry else "open",
        )
        self.disputes[dispute.id] = dispute
        payment.disputes.append(dispute)
        return DeliveryList(dispute.id, self.emit_dispute_webhooks(dispute, "opened"))

    def withdraw_dispute_funds(self, dispute_id, *, fee_minor=0):
        dispute = self.disputes[dispute_id]
        dispute.status, dispute.is_withdrawn = "open", True
        dispute.fee_minor += fee_minor
        dispute.balance_transactions.append((-dispute.amount_minor, fee_minor))
        return DeliveryList(dispute.id, self.emit_dispute_webhooks(dispute, "withdrawn"))

    def win_dispute(self, dispute_id):
        """Close a dispute or an inquiry in the merchant's favour; a fee is not returned."""
        dispute = self.disputes[dispute_id]
        dispute.status = "inquiry_closed" if dispute.status == "inquiry" else "won"
        deliveries = []
        if dispute.is_withdrawn:
            dispute.is_withdrawn = False
            dispute.balance_transactions.append((dispute.amount_minor, 0))
            deliveries = self.emit_dispute_webhooks(dispute, "reinstated")
        return DeliveryList(dispute.id, deliveries + self.emit_dispute_webhooks(dispute, "closed"))

    def lose_dispute(self, dispute_id):
        dispute = self.disputes[dispute_id]
        deliveries = [] if dispute.is_withdrawn else self.withdraw_dispute_funds(dispute_id)
        dispute.status = "lost"
        return DeliveryList(dispute.id, deliveries + self.emit_dispute_webhooks(dispute, "closed"))

    # For subclasses

    def generate_id(self, prefix=""):
        return f"{prefix}{next(self._id_counter)}"

    def get_checkout(self, url_or_id):
        return self.checkouts[url_or_id.rpartition("/")[2]]

    def add_checkout(self, checkout_id, amount_minor, currency, request):
        url = f"{self.url}/pay/{checkout_id}"
        self.checkouts[checkout_id] = Checkout(checkout_id, url, amount_minor, currency, request)
        return self.checkouts[checkout_id]

    def add_payment(self, amount_minor, currency, request, checkout=None, payment_id=None):
        payment_id = payment_id or self.generate_id(self.payment_prefix)
        self.payments[payment_id] = Payment(payment_id, amount_minor, currency, request, checkout)
        if checkout:
            checkout.payment_id = payment_id
        return self.payments[payment_id]

    def add_refund(self, payment, amount_minor, request, status=None):
        refund_id = self.generate_id(self.refund_prefix)
        refund = Refund(refund_id, payment, amount_minor, request, status or self.refund_status)
        self.refunds[refund_id] = refund
        payment.refunds.append(refund)
        return refund

    def debit_refund_funds(self, amount_minor):
        """Debit `amount_minor` from `refund_funds_minor`, or return False if that is too low."""
        is_funded = amount_minor <= self.refund_funds_minor
        self.refund_funds_minor -= amount_minor if is_funded else 0
        self.unfunded_count += not is_funded
        return is_funded

    def add_refund_if_funded(self, payment, amount_minor, request, status=None):
        """Add a refund, which fails if `refund_funds_minor` does not cover it."""
        if self.debit_refund_funds(amount_minor):
            return self.add_refund(payment, amount_minor, request, status)
        refund = self.add_refund(payment, amount_minor, request, "failed")
        self.unfunded_refund_ids.add(refund.id)
        return refund

    def start_payment_attempt(self, url_or_id):
        """Return the checkout's unfinished payment, or create a new one."""
        checkout = self.get_checkout(url_or_id)
        payment = self.payments.get(checkout.payment_id)
        if payment and payment.status != "succeeded":
            return payment
        return self.add_payment(
            checkout.amount_minor, checkout.currency, checkout.request, checkout
        )

    def set_payment_status(self, payment, status):
        payment.status = status
        payment.fee_minor = payment.amount_minor * self.fee_bps // 10_000
        return DeliveryList(payment.id, self.emit_payment_webhooks(payment))

    def emit_webhook(self, event_type, document, signer=None):
        self.deliveries.append(
            Delivery(event_type, json.dumps(document).encode(), signer or self.sign_body)
        )
        return self.deliveries[-1]

    def sign_body(self, body):
        return {}

    def build_rate_limit_headers(self):
        seconds = self.retry_after_seconds
        return {} if seconds is None else {"Retry-After": str(seconds)}

    def build_rate_limit_error(self):
        return {"error": {"type": "rate_limit_error", "message": "Too many requests."}}

    def build_key_reuse_response(self, first_response):
        """Return the response to a known idempotency key with other parameters."""
        return first_response

    # Request handling

    def _build_handler(self, operation):
        async def handle_request(request):
            name = operation.__name__.removeprefix("handle_")
            release_event = self._release_event
            await request.read()
            self.call_counts[name] += 1
            fault = self._pop_fault(name)
            is_throttled = fault is Fault.RATE_LIMIT or not self._take_token()
            await self._simulate_latency()
            if is_throttled:
                self.throttled_count += 1
                headers = self.build_rate_limit_headers()
                return web.json_response(self.build_rate_limit_error(), status=429, headers=headers)
            status, document = SERVER_ERROR_RESPONSE
            if fault not in (Fault.HANG, Fault.ERROR):
                status, document = await self._run_operation(operation, request, fault)
            if fault in (Fault.HANG, Fault.HANG_AFTER):
                await release_event.wait()
            if fault in (Fault.HANG, Fault.DROP_RESPONSE) and request.transport:
                request.transport.abort()
            return web.json_response(document, status=status)

        return handle_request

    def _take_token(self):
        if not (rate := self.rate_limit_per_second):
            return True
        now = time.monotonic()
        self._tokens = min(rate, self._tokens + rate * (now - self._refilled_at))
        self._refilled_at, has_token = now, self._tokens >= 1
        self._tokens -= has_token
        return has_token

    async def _simulate_latency(self):
        self.in_flight_count += 1
        self.max_in_flight_count = max(self.max_in_flight_count, self.in_flight_count)
        if self.latency_seconds:
            await asyncio.sleep(self.latency_seconds)
        self.in_flight_count -= 1

    def _pop_fault(self, operation):
        for scheduled_fault in self._scheduled_faults:
            if scheduled_fault.operation in (None, operation):
                scheduled_fault.remaining_count -= 1
                if scheduled_fault.remaining_count <= 0:
                    self._scheduled_faults.remove(scheduled_fault)
                self.fault_counts[scheduled_fault.fault] += 1
                return scheduled_fault.fault
        return None

    async def _run_operation(self, operation, request, fault):
        is_idempotent = self.idempotency_header and request.method == "POST"
        idempotency_key = request.headers.get(self.idempotency_header) if is_idempotent else None
        try:
            parameters = await self.parse_request(request)
        except ProviderApiError as error:
            return error.response
        first_parameters, response, cached_at = self._cached_responses.get(
            idempotency_key, (None, None, 0)
        )
        if time.time() < cached_at + self.key_lifetime_seconds:
            if first_parameters != (request.path, parameters):
                return self.build_key_reuse_response(response)
        else:
            try:
                response = 200, operation(parameters, **request.match_info)
            except ProviderApiError as error:
                response = error.response
            if idempotency_key:
                cached_response = SERVER_ERROR_RESPONSE if fault is Fault.ERROR_CACHED else response
                self._cached_responses[idempotency_key] = (
                    (request.path, parameters),
                    cached_response,
                    time.time(),
                )
        return (
            SERVER_ERROR_RESPONSE if fault in (Fault.ERROR_AFTER, Fault.ERROR_CACHED) else response
        )
