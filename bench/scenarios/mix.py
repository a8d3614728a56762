"""Bodies of 8 KB, of which 30% are duplicates and 10% have a mismatched amount."""

import random
from copy import replace

from bench.harness import stripe
from bench.harness.installation import run_installation
from bench.harness.measurements import Measurement
from bench.harness.settlement import create_orders, deliver_webhooks, run_warm_up, sum_amounts_minor
from bench.harness.support import assert_equal

EVENT_COUNT = 30_000
BODY_BYTES = 8192


def measure_scenario(run):
    rng = random.Random(1)
    with run_installation() as app:
        run_warm_up(app, run)
        payments = create_orders(app, run.build_payments(EVENT_COUNT * 0.7))
        rng.shuffle(payments)
        mismatch_count = run.scale_count(EVENT_COUNT * 0.1)
        exact_payments = payments[mismatch_count:]
        mismatched_payments = [
            replace(payment, amount_minor=payment.amount_minor + rng.choice((-100, 100)))
            for payment in payments[:mismatch_count]
        ]
        requests = [
            stripe.build_succeeded_webhook(payment, BODY_BYTES)
            for payment in exact_payments + mismatched_payments
        ]
        requests += rng.choices(requests, k=run.scale_count(EVENT_COUNT * 0.3))
        rng.shuffle(requests)
        settlement = deliver_webhooks(
            app, requests, sum_amounts_minor(exact_payments + mismatched_payments)
        )
        assert_equal(
            "unapplied balance",
            app.get_balance_minor("unapplied"),
            sum_amounts_minor(mismatched_payments),
        )
    yield Measurement(
        "handled", settlement.rate_per_second, "/s", baseline=run.plain_baseline, minimum=0.7
    )
    yield from settlement.usage.get_cpu_measurements(settlement.event_count)
