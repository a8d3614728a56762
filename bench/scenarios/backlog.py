"""A worker starts on a backlog of 500,000 stored webhooks."""

import time
from itertools import batched, pairwise

from bench.harness import stripe
from bench.harness.installation import run_installation
from bench.harness.measurements import Measurement
from bench.harness.settlement import create_orders, sum_amounts_minor
from bench.harness.support import assert_equal, wait_until

IS_LARGE = True
EVENT_COUNT = 500_000
# Signatures expire, and 500,000 serialized requests would need over 1 GB of memory.
BATCH_SIZE = 25_000
SEGMENT_COUNT = 5


def measure_scenario(run):
    payments = run.build_payments(EVENT_COUNT)
    with run_installation(with_worker=False) as app:
        for batch in batched(payments, BATCH_SIZE, strict=False):
            create_orders(app, batch, expires_in_seconds=86_400)
            app.send_requests([stripe.build_succeeded_webhook(payment) for payment in batch])
        app.start_worker()
        with app.track_usage() as usage:
            samples = _sample_progress(
                app, sum_amounts_minor(payments), interval_seconds=max(0.05, run.scale)
            )
        assert_equal("unapplied balance", app.get_balance_minor("unapplied"), 0)
    overall_rate = _compute_rate(samples[0], samples[-1], len(payments))
    segment_bounds = [
        samples[(len(samples) - 1) * index // SEGMENT_COUNT] for index in range(SEGMENT_COUNT + 1)
    ]
    segment_rates = [
        _compute_rate(*segment, len(payments))
        for segment in pairwise(segment_bounds)
        if segment[0] != segment[1]
    ]
    yield Measurement("settled", overall_rate, "/s")
    yield Measurement(
        "slowest fifth of the drain",
        min(segment_rates) / overall_rate * 100,
        "% of overall",
        minimum=70,
    )
    yield from usage.get_memory_measurements("server", "worker", upper_limit=200)


def _sample_progress(app, expected_minor, interval_seconds):
    """Return (timestamp, fraction posted) samples, from the last at 0 to the first at 1."""
    samples = [(time.perf_counter(), 0.0)]

    def is_drained():
        posted_minor = app.get_balance_minor("provider_clearing")
        if posted_minor == 0:
            samples.clear()
        samples.append((time.perf_counter(), posted_minor / expected_minor))
        return posted_minor == expected_minor

    wait_until(
        is_drained, "the backlog to drain", timeout_seconds=3600, interval_seconds=interval_seconds
    )
    return samples


def _compute_rate(start_sample, end_sample, event_count):
    return (end_sample[1] - start_sample[1]) * event_count / (end_sample[0] - start_sample[0])
