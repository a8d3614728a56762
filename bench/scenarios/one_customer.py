"""The plain webhooks for a single customer, so that all contend for one lock."""

from bench.harness import stripe
from bench.harness.installation import run_installation
from bench.harness.measurements import Measurement
from bench.harness.settlement import create_orders, run_warm_up, settle_payments

EVENT_COUNT = 20_000


def measure_scenario(run):
    with run_installation() as app:
        run_warm_up(app, run)
        payments = stripe.build_payments(run.scale_count(EVENT_COUNT), customer_count=1)
        settlement = settle_payments(app, create_orders(app, payments))
    yield Measurement(
        "settled", settlement.rate_per_second, "/s", baseline=run.plain_baseline, minimum=0.7
    )
