"""Settlement rate of each provider whose webhooks need no re-fetch, relative to Stripe's."""

import time

from bench.harness import stripe
from bench.harness.installation import run_installation
from bench.harness.load import render_request
from bench.harness.measurements import Measurement
from bench.harness.settlement import build_order_request, build_warm_up_payments, sum_amounts_minor
from bench.harness.support import assert_equal, wait_until
from tests.fakes.adyen import FakeAdyen
from tests.fakes.cryptopay import FakeCryptoPay
from tests.fakes.standard import FakeStandard
from tests.fakes.telegram_stars import FakeTelegramStars

EVENT_COUNT = 20_000


def measure_scenario(run):
    baseline = run.plain_baseline
    for fake in FakeAdyen(), FakeCryptoPay(fee_bps=300), FakeStandard(), FakeTelegramStars():
        with stripe.serve_unavailable_api() as api, run_installation() as app:
            # The fake only generates the webhooks: no provider API call is expected.
            fake.url = f"http://127.0.0.1:{api.server_port}"
            app.call_api("PUT", f"/providers/{fake.provider_type}", fake.config)
            settle_payments(app, fake, build_warm_up_payments(run))
            rate_per_second = settle_payments(app, fake, run.build_payments(EVENT_COUNT))
        yield Measurement(fake.provider_type, rate_per_second, "/s", baseline=baseline, minimum=0.7)


def settle_payments(app, fake, payments):
    def get_balance_minor():
        rows = app.call_api("GET", f"/ledger/balances?currency={fake.currency}")["data"]
        return sum(
            row["balance_minor"] for row in rows if row["account_type"] == "platform_clearing"
        )

    def is_settled():
        return app.count_due_jobs() == 0 and get_balance_minor() == expected_minor

    expected_minor = get_balance_minor() + sum_amounts_minor(payments)
    requests = pay_orders(app, fake, payments)
    app.vacuum_database()
    responses = app.send_requests(requests)
    wait_until(is_settled, f"{fake.provider_type}'s payments to settle")
    elapsed_seconds = time.perf_counter() - responses.started_at
    assert_equal("cases", app.call_api("GET", "/cases")["data"], [])
    return len(payments) / elapsed_seconds


def pay_orders(app, fake, payments):
    """Create each payment in `fake`, adopt it into an order, and return the webhook requests."""
    order_requests = [
        build_order_request(app, payment.customer_id, payment.amount_minor, currency=fake.currency)
        for payment in payments
    ]
    adoption_requests, deliveries = [], []
    for payment, order in zip(
        payments, app.send_requests(order_requests).parse_bodies(), strict=True
    ):
        checkout = fake.add_checkout(fake.generate_id(), payment.amount_minor, fake.currency, {})
        payment_deliveries = fake.pay_checkout(checkout.id)
        adoption_body = {
            "provider": fake.provider_type,
            "provider_reference": payment_deliveries.id,
        }
        adoption_requests.append(
            app.build_request("POST", f"/orders/{order['id']}/payments", adoption_body)
        )
        deliveries += payment_deliveries
    app.send_requests(adoption_requests)
    path = f"/v1/webhooks/{fake.provider_type}"
    return [
        render_request("POST", path, delivery.body, delivery.headers) for delivery in deliveries
    ]
