"""Creation of pending orders, and the timed run that settles them."""

import time
from dataclasses import dataclass

from bench.harness import stripe
from bench.harness.load import Responses
from bench.harness.support import assert_equal
from bench.harness.usage import ResourceUsage

# Number of untimed events that precede each measurement, to populate pools and caches.
WARM_UP_EVENT_COUNT = 2000
WARM_UP_FIRST_PAYMENT_NUMBER = 10**9


@dataclass(frozen=True)
class SettlementResult:
    """`elapsed_seconds` is the time from the first request until every payment is posted."""

    responses: Responses
    elapsed_seconds: float
    usage: ResourceUsage

    @property
    def event_count(self):
        return len(self.responses.bodies)

    @property
    def rate_per_second(self):
        return self.event_count / self.elapsed_seconds


def build_order_request(app, customer_id, amount_minor, **fields):
    order = {
        "customer_id": customer_id,
        "operation": "goods",
        "currency": stripe.CURRENCY,
        "subtotal_minor": amount_minor,
    }
    return app.build_request("POST", "/orders", order | fields)


def create_orders(app, payments, **order_fields):
    """Create an order for each payment and adopt the payment, by API. Return `payments`."""
    order_responses = app.send_requests(
        [
            build_order_request(app, payment.customer_id, payment.amount_minor, **order_fields)
            for payment in payments
        ]
    )
    adoption_requests = []
    for payment, order in zip(payments, order_responses.parse_bodies(), strict=True):
        payment.order_id = order["id"]
        adoption_body = {"provider": stripe.PROVIDER, "provider_reference": payment.reference}
        adoption_requests.append(
            app.build_request("POST", f"/orders/{order['id']}/payments", adoption_body)
        )
    for payment, adopted_payment in zip(
        payments, app.send_requests(adoption_requests).parse_bodies(), strict=True
    ):
        payment.payment_id = adopted_payment["id"]
    return payments


def sum_amounts_minor(payments):
    return sum(payment.amount_minor for payment in payments)


def deliver_webhooks(app, requests, received_minor):
    """Send `requests` at the maximum rate and wait until `received_minor` more is posted."""
    app.vacuum_database()
    initial_minor = app.get_balance_minor("provider_clearing")
    with app.track_usage() as usage:
        responses = app.send_requests(requests)
        app.wait_until_posted(initial_minor + received_minor)
        elapsed_seconds = time.perf_counter() - responses.started_at
    return SettlementResult(responses, elapsed_seconds, usage)


def settle_payments(app, payments):
    """Pay each order from `create_orders` once, with the exact amount."""
    unapplied_minor = app.get_balance_minor("unapplied")
    settlement = deliver_webhooks(
        app,
        [stripe.build_succeeded_webhook(payment) for payment in payments],
        sum_amounts_minor(payments),
    )
    assert_equal("unapplied balance", app.get_balance_minor("unapplied"), unapplied_minor)
    return settlement


def build_warm_up_payments(run):
    payment_count = run.scale_count(WARM_UP_EVENT_COUNT)
    return stripe.build_payments(
        payment_count, customer_count=payment_count, first_number=WARM_UP_FIRST_PAYMENT_NUMBER
    )


def run_warm_up(app, run):
    settle_payments(app, create_orders(app, build_warm_up_payments(run)))
