"""One batch of 100,000 refunds, through a provider with 200 ms latency and no rate limit."""

import time

from bench.harness.installation import run_installation
from bench.harness.measurements import Measurement
from bench.harness.settlement import create_orders, settle_payments, sum_amounts_minor
from bench.harness.support import assert_equal
from bench.scenarios.refunds import SlowRefundProvider

ITEM_COUNT = 100_000
WORKER_PROCESS_COUNT = 2
POLL_INTERVAL_SECONDS = 1
TIMEOUT_SECONDS = 1800


def wait_until_finished(app, batch_id):
    """Poll the batch's progress as `refunds batch --wait` does, and return its final state."""
    for _ in range(TIMEOUT_SECONDS // POLL_INTERVAL_SECONDS):
        if (batch := app.call_api("GET", f"/refund-batches/{batch_id}"))["finished_at"]:
            break
        time.sleep(POLL_INTERVAL_SECONDS)
    return batch


def measure_scenario(run):
    with SlowRefundProvider().run_server() as provider, run_installation(with_worker=False) as app:
        app.start_worker("--processes", str(WORKER_PROCESS_COUNT))
        app.configure_stripe(f"http://127.0.0.1:{provider.port}")
        payments = create_orders(app, run.build_payments(ITEM_COUNT))
        settle_payments(app, payments)
        app.vacuum_database()
        items = [{"payment_id": payment.payment_id} for payment in payments]

        with app.track_usage() as acceptance:
            batch = app.call_api("POST", "/refund-batches", {"reason": "a test", "items": items})
        with app.track_usage() as sending:
            batch = wait_until_finished(app, batch["id"])

        assert_equal("items that succeeded", batch["item_counts"]["succeeded"], len(items))
        assert_equal("the total", batch["totals"][0]["amount_minor"], sum_amounts_minor(payments))
        assert_equal("calls to the provider", provider.call_count, len(items))
    yield Measurement("batch accepted", acceptance.elapsed_seconds, "s", upper_limit=10)
    yield Measurement("batch sent", len(items) / sending.elapsed_seconds, "/s", minimum=1000)
    for tier in ("server", "worker"):
        peak_rss_mb = max(acceptance.peak_rss_mb[tier], sending.peak_rss_mb[tier])
        yield Measurement(f"largest process, {tier}", peak_rss_mb, "MB", upper_limit=200)
    for tier in ("server", "PostgreSQL"):
        cpu_microseconds = acceptance.cpu_seconds[tier] / len(items) * 1e6
        yield Measurement(f"CPU per accepted item, {tier}", cpu_microseconds, "µs")
    yield from sending.get_cpu_measurements(len(items))
