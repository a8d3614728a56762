"""Webhooks verified, stored and acknowledged while the workers are stopped."""

from bench.harness import stripe
from bench.harness.installation import run_installation
from bench.harness.measurements import Measurement, get_percentile_ms
from bench.harness.settlement import build_warm_up_payments
from bench.harness.support import assert_equal


def measure_scenario(run):
    with run_installation(with_worker=False) as app:
        warm_up_responses = app.send_requests(
            [stripe.build_succeeded_webhook(payment) for payment in build_warm_up_payments(run)]
        )
        requests = [stripe.build_succeeded_webhook(payment) for payment in run.build_payments()]
        with app.track_usage() as usage:
            responses = app.send_requests(requests)
        stored_count = app.execute_sql("SELECT count(*) FROM provider_webhook_events")
        assert_equal("events stored", stored_count, len(warm_up_responses.bodies) + len(requests))
    yield Measurement("acknowledged", responses.rate_per_second, "/s", **run.get_peer_target(3))
    yield Measurement("response, p99", get_percentile_ms(responses.latencies_seconds, 99), "ms")
    yield from usage.get_cpu_measurements(len(requests))
