"""100,000 members pay into one fund; then one expense is allocated across all of them."""

import time

from bench.harness import stripe
from bench.harness.installation import run_installation
from bench.harness.measurements import Measurement
from bench.harness.run import PLAIN_EVENT_COUNT
from bench.harness.settlement import create_orders, run_warm_up, settle_payments
from bench.harness.support import assert_equal

MEMBER_COUNT = 100_000
SHARE_MINOR = 100


def measure_scenario(run):
    member_count = run.scale_count(MEMBER_COUNT)
    fund_share = {"name": "dues", "amount_minor": SHARE_MINOR}
    expense = {"amount_minor": member_count * 40 + 7, "mode": "even", "reason": "benchmark"}
    with run_installation() as app:
        run_warm_up(app, run)
        app.call_api("PUT", "/funds/dues", {"currency": stripe.CURRENCY})
        payments = stripe.build_payments(member_count, customer_count=member_count)
        # Time as many payments as the plain scenario does, on tables of the same size.
        timed_count = run.scale_count(PLAIN_EVENT_COUNT)
        settlement = settle_payments(
            app, create_orders(app, payments[:timed_count], fund=fund_share)
        )
        settle_payments(app, create_orders(app, payments[timed_count:], fund=fund_share))
        assert_equal("fund balance", app.get_balance_minor("fund"), member_count * SHARE_MINOR)

        started_at = time.perf_counter()
        allocations = app.call_api("POST", "/funds/dues/expenses", expense)["allocations"]
        expense_seconds = time.perf_counter() - started_at
        assert_equal("allocation count", len(allocations), member_count)
        assert_equal(
            "allocated",
            sum(allocation["amount_minor"] for allocation in allocations),
            expense["amount_minor"],
        )
    yield Measurement(
        "settled", settlement.rate_per_second, "/s", baseline=run.plain_baseline, minimum=0.7
    )
    yield from settlement.usage.get_cpu_measurements(settlement.event_count)
    yield Measurement("expense over every member", expense_seconds, "s", upper_limit=5)
