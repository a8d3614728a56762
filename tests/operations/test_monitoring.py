"""Exported metrics, and the alert rules that depend on them."""

import re

import yaml

from ledgerhook.processor.operations.maintenance.verify import load_checks
from tests.fakes.base import Fault
from tests.money_movement.support import create_refund, list_open_cases
from tests.operations.support import (
    REPOSITORY_ROOT,
    run_metrics_server,
    run_subprocess,
    scrape_metrics,
)
from tests.programs import find_program_or_skip
from tests.support import create_stripe_payment, open_connection

ALERTS_PATH = REPOSITORY_ROOT / "deploy/alerts.yaml"
ALERT_RULES = yaml.safe_load(ALERTS_PATH.read_text())["groups"][0]["rules"]
REQUEST_COUNT_METRIC, CALL_COUNT_METRIC = "request_seconds_count", "call_seconds_count"

# For each alert, a series that must trigger it.
FAILURE_SERIES = {
    "BooksBroken": ("failed_checks", "1+0"),
    "Down": ("workers", "1+0"),
    "DatabaseDown": ("database_up", "0+0"),
    "QueueUnserved": ("queue_workers", "0+0"),
    "BacklogOld": ("queue_oldest_due_seconds", "0+60"),
    "RequestsFailing": (REQUEST_COUNT_METRIC + '{status="503"}', "0+9"),
    "Overloaded": ('requests_shed_total{reason="overloaded"}', "0+9"),
    "BadSignatures": ("bad_signatures_total", "0+9"),
    "CallsFailing": (CALL_COUNT_METRIC + '{outcome="no_reply"}', "0+9"),
    "JobsParked": ("queue_parked", "1+0"),
    "MoneyUnapplied": ("unapplied_minor", "400+0"),
    "UpkeepFailing": ("upkeep_failing", "1+0"),
    "UpkeepStalled": ("verify_age_seconds", "0+60"),
    "RenewalsFailing": ('failing_renewals{cause="price_rose"}', "1+0"),
    "LeftPaused": ("provider_paused", "1+0"),
    "ProviderHeld": ("provider_held", "1+0"),
    "PurgeBlocked": ("endpoint_blocking_purge", "1+0"),
    "LeftInMaintenance": ("maintenance", "1+0"),
}
HEALTHY_SERIES = {series: "0+0" for series, _ in FAILURE_SERIES.values()} | {
    "database_up": "1+0",
    "enabled_renewals": "100+0",
    'failing_renewals{cause="charge_declined"}': "2+0",
    "queue_workers": "2+0",
    REQUEST_COUNT_METRIC + '{status="200"}': "0+9",
    CALL_COUNT_METRIC + '{outcome="2xx"}': "0+9",
}


def build_alert_test(values, alert_pattern, expected_count):
    series = [
        {"series": f"ledgerhook_{name}", "values": f"{value}x400"} for name, value in values.items()
    ]
    query = f'count(ALERTS{{alertstate="firing", alertname=~"{alert_pattern}"}}) or vector(0)'
    expression_test = {
        "expr": query,
        "eval_time": "25h",
        "exp_samples": [{"value": expected_count}],
    }
    return {"interval": "4m", "input_series": series, "promql_expr_test": [expression_test]}


async def test_each_alert_fires_on_its_failure_and_none_fires_when_healthy(tmp_path):
    promtool, suite_path = find_program_or_skip("promtool"), tmp_path / "tests.yaml"
    assert [rule["alert"] for rule in ALERT_RULES] == [
        f"Ledgerhook{name}" for name in FAILURE_SERIES
    ]
    test_cases = [build_alert_test(HEALTHY_SERIES, ".+", 0)]
    test_cases += [
        build_alert_test(dict([failure_series]), f"Ledgerhook{name}", 1)
        for name, failure_series in FAILURE_SERIES.items()
    ]
    jobs_in_backoff = HEALTHY_SERIES | {"provider_oldest_unfinished_seconds": "0+60"}
    test_cases.append(build_alert_test(jobs_in_backoff, "LedgerhookBacklogOld", 1))
    many_declines = HEALTHY_SERIES | {'failing_renewals{cause="charge_declined"}': "3+0"}
    test_cases.append(build_alert_test(many_declines, "LedgerhookRenewalsFailing", 1))
    suite = {"rule_files": [str(ALERTS_PATH)], "evaluation_interval": "1h", "tests": test_cases}
    suite_path.write_text(yaml.safe_dump(suite))
    for command in (("check", "rules", ALERTS_PATH), ("test", "rules", suite_path)):
        exit_code, output = await run_subprocess(promtool, *command)
        assert exit_code == 0, output


def test_each_alert_has_a_runbook_entry():
    for rule in ALERT_RULES:
        page, anchor = rule["annotations"]["runbook"].split("#")
        assert anchor == rule["alert"].lower()
        assert f"\n### {rule['alert']}\n" in (REPOSITORY_ROOT / page).read_text()


async def test_metrics_reflect_activity_and_include_all_names_in_rules_and_docs(harness, stripe):
    async with run_metrics_server(harness) as url:
        initial_metrics = await scrape_metrics(harness, url)
        payment = await harness.pay_order(stripe, await harness.create_order(1000))
        await harness.pay_order(stripe, await harness.create_order(1000), 400)
        stripe.inject_fault(Fault.ERROR, operation="refund")
        await create_refund(harness, payment)
        await harness.drain_queues()
        assert (
            await harness.http.post(f"{harness.url}/v1/webhooks/stripe", data=b"{}")
        ).status == 401
        async with harness.http.post(harness.url, data=bytes(2**20 + 1)) as response:
            assert response.status == 413
        await harness.post_webhooks(stripe.create_direct_payment(5)[0])
        await harness.post("/providers/stripe/pause", {})
        await harness.run_maintenance_tasks("verify_recent")
        await harness.execute_sql(
            "INSERT INTO upkeep_runs VALUES ('expire_orders', now(), 0, 'OSError')"
        )
        final_metrics = await scrape_metrics(harness, url)

    def get_increase(name, **labels):
        return final_metrics.sum_samples(name, **labels) - initial_metrics.sum_samples(
            name, **labels
        )

    assert get_increase(REQUEST_COUNT_METRIC, route="/v1/webhooks/{provider}", status="200") == 3
    assert get_increase("payment_events_total", type="paid") == 1
    assert get_increase("payment_events_total", type="underpayment") == 1
    assert get_increase("jobs_total", queue="webhooks", outcome="done") == 2
    assert get_increase("jobs_total", queue="refunds", outcome="failed") == 1
    assert (
        get_increase(CALL_COUNT_METRIC, outcome="5xx")
        == get_increase("bad_signatures_total", provider="stripe")
        == 1
    )
    assert get_increase("unapplied_minor", currency="EUR") == 400
    assert (
        get_increase("queue_due", queue="webhooks")
        == get_increase("open_cases", type="underpayment")
        == 1
    )

    exported_names = {sample.name for family in final_metrics.families for sample in family.samples}
    exported_names |= {family.name for family in final_metrics.families}
    for path in (
        ALERTS_PATH,
        REPOSITORY_ROOT / "deploy/kubernetes/autoscaling.yaml",
        REPOSITORY_ROOT / "docs/operations.md",
    ):
        referenced_names = set(re.findall(r"\bledgerhook_\w+", path.read_text()))
        assert referenced_names and referenced_names <= exported_names, path


async def test_recent_verify_opens_case_for_corruption_and_full_verify_closes_it(harness, stripe):
    async def set_paid_minor(amount_minor):
        async with open_connection(harness) as conn:
            await conn.execute("SET session_replication_role = replica")
            await conn.execute("UPDATE orders SET paid_minor = $1", amount_minor)

    assert await harness.run_maintenance_tasks("verify_recent") == {"verify_recent": 0}
    await harness.deliver_webhooks((await create_stripe_payment(harness, stripe))[2][0])
    await set_paid_minor(1001)
    for _ in range(2):
        await harness.run_maintenance_tasks("verify_recent")
    failed_checks = (await harness.get("/status"))["failed_checks"]
    assert (
        "paid_orders_are_booked_for_what_was_paid" in failed_checks
        and set(failed_checks) < load_checks().keys()
    )
    assert [case["type"] for case in await list_open_cases(harness)] == ["verify_failed"] * len(
        failed_checks
    )

    await set_paid_minor(1000)
    await harness.run_maintenance_tasks("verify_recent", "verify_everything")
    assert len(await list_open_cases(harness)) == len(failed_checks)
    harness.advance_clock(hours=25)
    await harness.run_maintenance_tasks("verify_everything")
    assert await list_open_cases(harness) == []


async def test_verify_is_deferred_for_bounded_time_during_webhook_burst(harness, stripe):
    async def run_verify_task():
        await harness.run_maintenance_tasks("verify_recent")
        return await harness.execute_sql("SELECT finished_at FROM verify_runs")

    initial_runs = await run_verify_task()
    await harness.post_webhooks(*(stripe.create_direct_payment(1000)[0] for _ in range(100)))
    assert await run_verify_task() == initial_runs
    harness.advance_clock(minutes=5)
    assert await run_verify_task() != initial_runs
