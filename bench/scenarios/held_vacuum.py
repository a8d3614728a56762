"""The plain webhooks while an open snapshot prevents vacuum from removing finished jobs."""

import asyncpg
import uvloop

from bench.harness.installation import run_installation
from bench.harness.measurements import Measurement
from bench.harness.settlement import create_orders, run_warm_up, settle_payments

UNTIMED_EVENT_COUNT = 30_000
TIMED_EVENT_COUNT = 20_000


def measure_scenario(run):
    loop = uvloop.new_event_loop()
    with run_installation() as app:
        snapshot_connection = loop.run_until_complete(asyncpg.connect(app.servers.database_url))
        try:
            loop.run_until_complete(
                snapshot_connection.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; TABLE jobs")
            )
            run_warm_up(app, run)
            untimed_payments = create_orders(
                app, run.build_payments(UNTIMED_EVENT_COUNT, first_number=10**7)
            )
            timed_payments = create_orders(app, run.build_payments(TIMED_EVENT_COUNT))
            settle_payments(app, untimed_payments)
            settlement = settle_payments(app, timed_payments)
        finally:
            loop.run_until_complete(snapshot_connection.close())
            loop.close()
    yield Measurement("settled", settlement.rate_per_second, "/s", baseline=run.plain_baseline)
