"""Orders paid entirely from wallets, created and settled by one API call each."""

from bench.harness import stripe
from bench.harness.installation import run_installation
from bench.harness.measurements import Measurement, get_percentile_ms
from bench.harness.settlement import build_order_request, sum_amounts_minor
from bench.harness.support import assert_equal

ORDER_COUNT = 30_000
CREDIT_MINOR = 1_000_000


def measure_scenario(run):
    purchases = run.build_payments(ORDER_COUNT)
    customer_ids = {purchase.customer_id for purchase in purchases}
    credit = {"currency": stripe.CURRENCY, "amount_minor": CREDIT_MINOR, "reason": "benchmark"}
    with run_installation() as app:
        app.send_requests(
            [
                app.build_request("POST", f"/customers/{customer_id}/wallet-adjustments", credit)
                for customer_id in customer_ids
            ]
        )
        requests = [
            build_order_request(app, payment.customer_id, payment.amount_minor)
            for payment in purchases
        ]
        with app.track_usage() as usage:
            responses = app.send_requests(requests)
        unpaid_orders = [
            order
            for order in responses.parse_bodies()
            if order["state"] not in ("paid", "fulfilled")
        ]
        assert_equal("unpaid order count", len(unpaid_orders), 0)
        remaining_minor = len(customer_ids) * CREDIT_MINOR - sum_amounts_minor(purchases)
        assert_equal(
            "remaining wallet balance", app.get_balance_minor("customer_wallet"), remaining_minor
        )
    yield Measurement(
        "created and settled", responses.rate_per_second, "/s", **run.get_peer_target(1)
    )
    yield Measurement("response, p99", get_percentile_ms(responses.latencies_seconds, 99), "ms")
    yield from usage.get_cpu_measurements(len(requests))
