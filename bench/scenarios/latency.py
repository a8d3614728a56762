"""Latency from scheduled webhook to paid order, at 50/s and at half the plain rate."""

import asyncio
import time

import asyncpg
import uvloop

from bench.harness import stripe
from bench.harness.installation import run_installation
from bench.harness.load import BenchmarkError, LoadGenerator
from bench.harness.measurements import Measurement, get_percentile_ms
from bench.harness.settlement import create_orders, run_warm_up, sum_amounts_minor

SAMPLES_PER_SECOND = 200
POLL_INTERVAL_SECONDS = 0.005
SETTLEMENT_TIMEOUT_SECONDS = 60
LIST_PAID_ORDERS_SQL = "SELECT id FROM orders WHERE id = ANY($1) AND state IN ('paid', 'fulfilled')"


def measure_scenario(run):
    load_levels = [
        ("50/s", 50, 20, 100),
        ("half the plain rate", run.plain_baseline.value / 2, 10, 250),
    ]
    first_number = 0
    with run_installation() as app:
        run_warm_up(app, run)
        for name, rate_per_second, duration_seconds, limit_ms in load_levels:
            payments = create_orders(
                app,
                run.build_payments(rate_per_second * duration_seconds, first_number=first_number),
            )
            first_number += len(payments)
            initial_minor = app.get_balance_minor("provider_clearing")
            # Let the worker become idle, as it would between production events.
            time.sleep(2)
            latencies_seconds = uvloop.run(_measure_latencies(app, payments, rate_per_second))
            app.wait_until_posted(initial_minor + sum_amounts_minor(payments))
            yield Measurement(
                f"settled at {name}, p50", get_percentile_ms(latencies_seconds, 50), "ms"
            )
            yield Measurement(
                f"settled at {name}, p99",
                get_percentile_ms(latencies_seconds, 99),
                "ms",
                upper_limit=limit_ms,
            )


async def _measure_latencies(app, payments, rate_per_second):
    generator = LoadGenerator(
        app.port,
        [stripe.build_succeeded_webhook(payment) for payment in payments],
        rate_per_second=rate_per_second,
    )
    connection = await asyncpg.connect(app.servers.database_url)
    sample_stride = max(1, round(rate_per_second / SAMPLES_PER_SECOND))
    try:
        return (
            await asyncio.gather(
                generator.generate_load(),
                _poll_orders(connection, generator, payments, sample_stride),
            )
        )[1]
    finally:
        connection.terminate()


async def _poll_orders(connection, generator, payments, sample_stride):
    """Poll from another session, so a latency includes the commit and up to one poll interval.

    One query covers every outstanding order: an API request per order would add significant load.
    """
    # A plan cached while the table was small would scan the whole table on every poll.
    await connection.execute("SET enable_seqscan = off")
    latencies_seconds, pending_orders, next_index = [], {}, 0
    while pending_orders or next_index < len(payments):
        await asyncio.sleep(POLL_INTERVAL_SECONDS)
        while next_index < generator.sent_count:
            pending_orders[payments[next_index].order_id] = generator.get_due_time(next_index)
            next_index += sample_stride
        if not pending_orders:
            continue
        paid_rows = await connection.fetch(LIST_PAID_ORDERS_SQL, list(pending_orders))
        now = time.perf_counter()
        latencies_seconds += [now - pending_orders.pop(row["id"]) for row in paid_rows]
        if now - min(pending_orders.values(), default=now) > SETTLEMENT_TIMEOUT_SECONDS:
            raise BenchmarkError(f"an order was still unpaid after {SETTLEMENT_TIMEOUT_SECONDS} s")
    return latencies_seconds
