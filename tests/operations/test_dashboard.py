"""The Grafana dashboard's queries are valid, and use only exported metrics and labels."""

import json
import re
from collections import defaultdict

import yaml

from ledgerhook.processor.infrastructure.restores import detect_restore
from tests.operations.support import (
    REPOSITORY_ROOT,
    run_metrics_server,
    run_subprocess,
    scrape_metrics,
)
from tests.programs import find_program_or_skip

DASHBOARD = json.loads((REPOSITORY_ROOT / "deploy/grafana-dashboard.json").read_text())
TARGETS = [target for panel in DASHBOARD["panels"] for target in panel["targets"]]


def list_label_names(target):
    """Return the labels by which `target` groups or selects, or that its legend shows."""
    lists = re.findall(r"(?:by|on) \((.*?)\)", target["expr"])
    return {
        *re.findall(r"\w+", " ".join(lists)),
        *re.findall(r'(\w+)(?:[=!]~|!?=)"', target["expr"]),
        *re.findall(r"\{\{(\w+)\}\}", target.get("legendFormat", "")),
    }


async def test_promtool_parses_each_query(tmp_path):
    rules = [
        {"record": f"query_{index}", "expr": target["expr"].replace("$__rate_interval", "1m")}
        for index, target in enumerate(TARGETS)
    ]
    (tmp_path / "rules.yaml").write_text(
        yaml.safe_dump({"groups": [{"name": "dashboard", "rules": rules}]})
    )
    exit_code, output = await run_subprocess(
        find_program_or_skip("promtool"), "check", "rules", tmp_path / "rules.yaml"
    )
    assert exit_code == 0 and f"{len(TARGETS)} rules found" in output, output


async def test_each_query_uses_an_exported_metric_and_its_labels(harness, stripe):
    async with run_metrics_server(harness) as url:
        await harness.pay_order(stripe, await harness.create_order(1000), 400)
        await harness.post("/providers/stripe/pause", {})
        for body in (b"unsigned", bytes(2**20 + 1)):
            async with harness.http.post(f"{harness.url}/v1/webhooks/stripe", data=body):
                pass
        await harness.execute_sql("UPDATE database_marker SET object_ids = 'other'")
        await detect_restore(harness.db)  # holds the provider
        metrics = await scrape_metrics(harness, url)

    labels_by_metric = defaultdict(set)
    for family in metrics.families:
        for sample in family.samples:
            labels_by_metric[sample.name].update(sample.labels)
    for target in TARGETS:
        (metric_name,) = re.findall(r"\bledgerhook_\w+", target["expr"])
        assert metric_name in labels_by_metric
        assert list_label_names(target) <= labels_by_metric[metric_name], target
