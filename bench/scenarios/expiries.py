"""100,000 imported subscriptions expire at once; one maintenance run ends them all."""

import time

from bench.harness.installation import run_installation
from bench.harness.measurements import Measurement
from bench.harness.support import assert_equal, wait_until
from ledgerhook.local.child_processes import create_temporary_directory

SUBSCRIPTION_COUNT = 100_000
HANDLED_COUNT_SQL = "SELECT handled FROM upkeep_runs WHERE step = 'expire_entitlements'"


def measure_scenario(run):
    subscription_count = run.scale_count(SUBSCRIPTION_COUNT)
    rows = (f"customer-{number},pro,2999-01-01" for number in range(subscription_count))
    with run_installation(with_worker=False) as app, create_temporary_directory() as directory:
        app.call_api("PUT", "/plans/pro", {"prices": {"USD": 1000}, "period_days": 30})
        (directory / "shop.csv").write_text("\n".join(["customer_id,plan,ends_at", *rows]))
        started_at = time.perf_counter()
        app.run_command("import", str(directory / "shop.csv"))
        import_seconds = time.perf_counter() - started_at

        app.execute_sql("UPDATE entitlements SET ends_at = now(), due_at = now()")
        started_at = time.perf_counter()
        app.start_worker()
        wait_until(
            lambda: app.execute_sql(HANDLED_COUNT_SQL) is not None,
            "the maintenance run",
            timeout_seconds=600,
            interval_seconds=0.2,
        )
        maintenance_seconds = time.perf_counter() - started_at
        assert_equal(
            "handled by one maintenance run", app.execute_sql(HANDLED_COUNT_SQL), subscription_count
        )
        event_count = app.execute_sql(
            "SELECT count(*) FROM events WHERE type = 'entitlement.ended'"
        )
        assert_equal("entitlement.ended events", event_count, subscription_count)
    yield Measurement(
        "one maintenance run, with worker startup", maintenance_seconds, "s", upper_limit=60
    )
    yield Measurement("imported", subscription_count / import_seconds, "/s")
