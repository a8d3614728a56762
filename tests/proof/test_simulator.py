"""A short run of `make chaos`, and the pass criteria of a run."""

import ast
from collections import Counter
from pathlib import Path

import pytest
import uvloop

from proof.chaos import model
from proof.chaos.injected_errors import INJECTED_ERRORS
from proof.chaos.report import list_failures
from proof.chaos.simulation import SimulationConfig, SimulationResult, run_simulation

SHORT_CONFIG = SimulationConfig(
    delivery_count=1200,
    fault_count=1,
    mean_copy_count=4,
    concurrent_customers=40,
    inject_errors=True,
    skip_waits=True,
)


@pytest.fixture(scope="module")
def short_run_result():
    return uvloop.run(run_simulation(1, SHORT_CONFIG))


def test_nothing_is_lost_or_duplicated_under_any_fault_type(short_run_result):
    # Recovery time depends on the machine, so only `make chaos` checks it.
    assert list_failures(short_run_result, recovery_limit_seconds=float("inf")) == []
    recovered_fault_names = {name for name, _, _ in short_run_result.recovery_times}
    assert recovered_fault_names == set(short_run_result.fault_counts)
    assert len(short_run_result.fault_counts) == 29


def test_comparison_detects_every_injected_error(short_run_result):
    assert [name for name, message in short_run_result.detected_errors.items() if message] == list(
        INJECTED_ERRORS
    )


@pytest.mark.parametrize(
    ("result_fields", "expected_message"),
    [
        ({"fault_counts": Counter({"worker killed": 0})}, "never triggered: worker killed"),
        (
            {"webhook_fault_counts": Counter({"webhook dropped": 0})},
            "never triggered: webhook dropped",
        ),
        ({"detected_errors": {"a refund paid twice": None}}, "not detected: a refund paid twice"),
        ({"recovery_times": [("worker killed", 15.1, "a job")]}, "recovery took 15.1 s after"),
    ],
)
def test_run_with_a_correct_ledger_can_still_fail(result_fields, expected_message):
    [failure] = list_failures(SimulationResult(seed=1, **result_fields))
    assert expected_message in failure


def test_model_imports_no_product_code():
    nodes = ast.walk(ast.parse(Path(model.__file__).read_text()))
    imports = [node for node in nodes if isinstance(node, ast.Import | ast.ImportFrom)]
    assert {getattr(node, "module", None) for node in imports} <= {"collections", "dataclasses"}
