"""Event delivery to a loopback endpoint, alone and alongside an unresponsive endpoint."""

import time

from bench.harness.installation import run_installation
from bench.harness.measurements import Baseline, Measurement
from bench.harness.receiver import run_receiver
from bench.harness.settlement import build_order_request
from bench.harness.support import assert_equal, wait_until

EVENT_COUNT = 30_000
COUNT_ACCEPTED_SQL = "SELECT count(DISTINCT message_id) FROM delivery_attempts WHERE error IS NULL"
NEXT_DUE_DELIVERY_SQL = "SELECT min(due_at) FROM jobs WHERE queue = 'deliveries' AND lane = 'shop'"


def measure_scenario(run):
    isolated_rate, usage = _measure_delivery(run, ["shop"])
    contended_rate, _ = _measure_delivery(run, ["shop", "hanging"])
    yield Measurement("delivered", isolated_rate, "/s", minimum=2000)
    baseline = Baseline("alone", isolated_rate)
    yield Measurement("with an unresponsive endpoint", contended_rate, "/s", baseline, minimum=0.9)
    yield from usage.get_cpu_measurements(run.scale_count(EVENT_COUNT))


def _measure_delivery(run, endpoint_names):
    """Return the rate and usage from a backlog's first delivery until its last is recorded."""
    payments = run.build_payments(EVENT_COUNT)
    with run_receiver() as service, run_installation(with_worker=False) as app:
        for name in endpoint_names:
            app.call_api("PUT", f"/endpoints/{name}", {"url": f"{service.url}/{name}"})
        app.send_requests(
            [
                build_order_request(app, payment.customer_id, payment.amount_minor)
                for payment in payments
            ]
        )
        app.start_worker()
        wait_until(
            lambda: service.accepted_count.value, "the first delivery", interval_seconds=0.002
        )
        started_at = time.perf_counter()
        with app.track_usage() as usage:
            wait_until(lambda: service.accepted_count.value >= len(payments), "every delivery")
            wait_until(
                lambda: not app.execute_sql(NEXT_DUE_DELIVERY_SQL),
                "the last attempts to be recorded",
            )
            elapsed_seconds = time.perf_counter() - started_at
        assert_equal("events accepted", app.execute_sql(COUNT_ACCEPTED_SQL), len(payments))
        assert_equal("requests received", service.accepted_count.value, len(payments))
        assert_equal(
            "whether requests hang", service.hanging_count.value > 0, "hanging" in endpoint_names
        )
    return len(payments) / elapsed_seconds, usage
