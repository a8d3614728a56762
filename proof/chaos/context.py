"""Scenario steps. Each acts on the system under test and updates the model."""

import asyncio
import time
from collections import defaultdict
from contextlib import contextmanager
from dataclasses import dataclass, field

from proof.chaos.http_client import CheckFailure, retry_until_timeout
from proof.chaos.model import Model

SHARED_CUSTOMER_COUNT = 12
RETURN_URL = "http://127.0.0.1/thanks"


@dataclass
class SimulationState:
    api: object
    service: object
    webhook_sender: object
    providers: dict
    feed_readers: dict
    model: Model = field(default_factory=Model)
    external_payments: set = field(default_factory=set)
    """Another system's payments on the same provider account, which must not be posted."""
    malformed_event_ids: set = field(default_factory=set)
    """Ids of the events that must be dead-lettered."""
    rejected_cancellation_count: int = 0
    is_restored: bool = False
    latest_completed_purchase_started_at: float = 0.0
    """The latest start time among the purchases that have been fulfilled."""


@contextmanager
def label_failures(label):
    try:
        yield
    except CheckFailure as failure:
        raise CheckFailure(f"{label}: {failure}") from None


def group_charges_by_token(fake):
    """Return the off-session charges that `fake` has executed, by saved method."""
    charges = defaultdict(list)
    for payment in fake.payments.values():
        request = payment.request
        if token := request.get("payment_method") or request.get("payment_method_id"):
            charges[token].append(payment)
    return charges


class ScenarioContext:
    """The state of one scenario run: one customer and one provider."""

    def __init__(self, state, rng, number, provider):
        self.state, self.rng, self.number, self.provider = state, rng, number, provider
        self.api, self.model, self.fake = state.api, state.model, state.providers[provider]
        self.customer_id, self.currency = f"customer-{number}", self.fake.currency
        self._started_at = time.monotonic()

    def is_sampled(self, probability):
        return self.rng.random() < probability

    def generate_price_minor(self):
        return self.rng.randint(200, 9_000)

    def sample_shared_customer(self):
        """Sometimes switch to a shared customer, to cause lock contention.

        Only for scenarios that never spend from the wallet.
        """
        if self.is_sampled(0.2):
            self.customer_id = f"shared-{self.rng.randrange(SHARED_CUSTOMER_COUNT)}"

    async def post_request(self, path, body=None, **options):
        return await self.api.post_request(path, body, send_twice=self.is_sampled(0.05), **options)

    async def race_requests(self, path, body, error_codes):
        """Send two concurrent requests; exactly one must fail with a code in `error_codes`."""
        responses = await asyncio.gather(
            *(self.api.post_request(path, body, allowed_error_codes=error_codes) for _ in range(2))
        )
        if responses.count(None) != 1:
            raise CheckFailure(
                f"of two racing requests to {path}, {responses.count(None)} were rejected"
            )
        return responses[0] or responses[1]

    def build_order_fields(self, operation):
        return {"customer_id": self.customer_id, "operation": operation, "currency": self.currency}

    async def create_order(
        self, operation="goods", total_minor=None, *, use_wallet=False, **order_options
    ):
        total_minor = total_minor or self.generate_price_minor()
        body = self.build_order_fields(operation)
        body |= {"use_wallet": use_wallet} | order_options.pop(
            "item_fields", {"subtotal_minor": total_minor}
        )
        if fund_share := order_options.get("fund_share"):
            body["fund"] = {"name": fund_share[0], "amount_minor": fund_share[1]}
        if order_options.get("is_late"):
            body["expires_in_seconds"] = 1
        order_id = (await self.post_request("/orders", body))["id"]
        order_fields = order_id, self.customer_id, operation, self.currency
        return self.model.add_order(
            *order_fields, total_minor, use_wallet=use_wallet, **order_options
        )

    async def cancel_order(self, order):
        await self.post_request(f"/orders/{order.id}/cancel")
        self.model.cancel_order(order)

    async def create_checkout(self, order, **extra_fields):
        """Create a payment. A provider can cache an error by key, so a retry creates another."""
        body = {"provider": self.provider, "return_url": RETURN_URL} | extra_fields
        async for _ in retry_until_timeout(f"a checkout at {self.provider}"):
            path, error_codes = f"/orders/{order.id}/payments", ["provider_unavailable"]
            if payment := await self.api.post_request(path, body, allowed_error_codes=error_codes):
                return payment
        return None

    def record_payment(self, order, reference):
        provider_payment = self.fake.payments[reference]
        return self.model.receive_payment(
            order,
            self.provider,
            provider_payment.id,
            provider_payment.amount_minor,
            provider_payment.currency,
        )

    def pay_checkout(self, order, payment, amount_minor=None, currency=None):
        deliveries = self.fake.pay_checkout(
            payment["checkout_url"], amount_minor, currency=currency
        )
        return self.record_payment(order, deliveries.id)

    async def create_and_pay_order(self, operation="goods", total_minor=None, **order_options):
        """Create and pay an order, without waiting for Ledgerhook to receive the webhook."""
        order = await self.create_order(operation, total_minor, **order_options)
        payment = await self.create_checkout(order)
        return order, payment, self.pay_checkout(order, payment)

    async def wait_for_settlement(self, order):
        if order.operation == "topup":
            await self.api.poll_until(f"/orders/{order.id}", lambda response: response["paid_at"])
        else:
            await self.state.service.wait_for_fulfillment(order.id)
            self.state.latest_completed_purchase_started_at = max(
                self.state.latest_completed_purchase_started_at, self._started_at
            )

    async def top_up_wallet(self, amount_minor=None):
        order, payment, expected_payment = await self.create_and_pay_order("topup", amount_minor)
        await self.wait_for_settlement(order)
        return payment, expected_payment

    async def save_payment_method(self):
        """Record a consent, pay an order with a card that is saved, and return its token."""
        path = f"/customers/{self.customer_id}"
        await self.post_request(f"{path}/consents", {"provider": self.provider, "terms": "v1"})
        order = await self.create_order()
        payment = self.pay_checkout(order, await self.create_checkout(order, save_method=True))
        await self.api.poll_until(f"{path}/payment-methods", lambda page: page["data"])
        return self.fake.payments[payment.reference].saved_method

    async def request_charge(self, order, **options):
        body = {"provider": self.provider, "off_session": True}
        return await self.post_request(f"/orders/{order.id}/payments", body, **options)

    async def wait_for_charge(self, token, amount_minor, **retry_options):
        """Expect one charge of the saved method `token`, and return the provider's record of it."""
        self.model.charges[self.provider, token] = [amount_minor]
        async for _ in retry_until_timeout(f"a charge of {token}", **retry_options):
            if charges := group_charges_by_token(self.fake).get(token):
                return charges[0]
        return None

    async def request_refund(self, payment, amount_minor, **options):
        body = {"reason": "requested", "amount_minor": amount_minor}
        return await self.post_request(f"/payments/{payment['id']}/refunds", body, **options)

    async def refund_payment(self, payment, expected_payment, amount_minor, **options):
        refund = await self.request_refund(payment, amount_minor, **options)
        self.model.apply_refund(expected_payment, amount_minor)
        return refund

    async def cancel_refund(self, refund, **options):
        """Return whether the API reported `refund` as cancelled."""
        path = f"/refunds/{refund['id']}/cancel"
        response = await self.api.post_request(path, {"reason": "requested in error"}, **options)
        if response:
            self.model.cancelled_refund_ids.add(refund["id"])
        return bool(response)

    async def wait_for_refund_or_case(self, refund, expected_payment):
        """Wait for `refund` to succeed, or resolve its case from the provider's records."""
        api, payment_id = self.api, refund["payment_id"]
        async for _ in retry_until_timeout(f"{refund['id']} to succeed or to have a case"):
            if (await api.call_api("GET", f"/refunds/{refund['id']}"))["status"] == "succeeded":
                return
            path = f"/cases?payment_id={payment_id}&type=refund_unresolved"
            if cases := (await api.call_api("GET", path))["data"]:
                break
        paid_minor = self.fake.payments[expected_payment.reference].refunded_minor
        posted_minor = (await api.call_api("GET", f"/payments/{payment_id}"))["refunded_minor"]
        if paid_minor < sum(expected_payment.refunds):
            action = "retry"
        else:
            action = "confirm_refund" if posted_minor < paid_minor else "fail_refund"
        await self.resolve_case(cases[0], action)

    async def resolve_case(self, case, action):
        await self.post_request(
            f"/cases/{case['id']}/resolve", {"action": action, "note": "checked"}
        )

    async def resolve_unapplied_case(self, payment, expected_payment):
        """Resolve the unapplied payment's case with one of three actions, or leave it open."""
        path = f"/cases?payment_id={payment['id']}"
        [case] = (await self.api.poll_until(path, lambda page: page["data"]))["data"]
        if action := self.rng.choice(("refund", "credit_wallet", "write_off", None)):
            await self.resolve_case(case, action)
            self.model.resolve_case(expected_payment, action)
