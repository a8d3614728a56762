"""Command line of `make chaos`."""

import gc
import sys
import time
from typing import Annotated

import uvloop
from cyclopts import App, Parameter, validators
from rich.console import Console

from proof.chaos.report import RECOVERY_LIMIT_SECONDS, build_summary, list_failures
from proof.chaos.simulation import SimulationConfig, run_simulation

PositiveInt = Annotated[int, Parameter(validator=validators.Number(gte=1))]
app = App(name="make chaos ARGS=", version_flags=())


@app.default
def run_chaos(
    *,
    seeds: PositiveInt = 10,
    first_seed: int = 1,
    deliveries: PositiveInt = 100_000,
    faults: PositiveInt = 52,
    copies: PositiveInt = SimulationConfig.mean_copy_count,
    customers: PositiveInt = SimulationConfig.concurrent_customers,
    resume_limit: float = RECOVERY_LIMIT_SECONDS,
    plant: Annotated[bool, Parameter(negative=())] = False,
    skip_waits: Annotated[bool, Parameter(negative=())] = False,
) -> None:
    """Run servers and workers under faults, then compare the ledger with independent records.

    Args:
        seeds: Number of runs, each on a new installation.
        first_seed: The seed of the first run; each further run increments it.
        deliveries: Minimum number of webhook deliveries per run.
        faults: Number of overlapping faults per run; raised if needed to include every fault type.
        copies: Mean number of deliveries per event.
        customers: Number of concurrent scenarios.
        resume_limit: Maximum recovery time after a fault, in seconds.
        plant: After each run, inject data errors of several types and require each to be detected.
        skip_waits: Overlap the faults that last for a timeout, and run the renewal task early.
    """
    config = SimulationConfig(deliveries, faults, copies, customers, plant, skip_waits)
    console = Console(highlight=False, markup=False, soft_wrap=True, width=110)
    results, failed_seeds, started_at = [], [], time.monotonic()
    gc.set_threshold(50_000)  # provider records only grow, so GC traversals are slow
    for seed in range(first_seed, first_seed + seeds):
        console.print(f"Seed {seed}: ", end="")
        results.append(result := uvloop.run(run_simulation(seed, config)))
        failures = list_failures(result, resume_limit)
        console.print(f"{'FAILED' if failures else 'passed'} in {result.elapsed_seconds:.0f} s")
        for name, message in result.detected_errors.items():
            console.print(f"  injected {name}: {message}")
        for failure in failures:
            console.print(f"  {failure}", style="red")
        if failures:
            failed_seeds.append(seed)
    console.print(build_summary(results, time.monotonic() - started_at))
    options = f"--seeds 1 --deliveries {config.delivery_count} --faults {config.fault_count}"
    options += f" --copies {copies} --customers {customers}{' --skip-waits' * skip_waits}"
    for seed in failed_seeds:
        console.print(f"Seed {seed} failed. Rerun: make chaos ARGS='--first-seed {seed} {options}'")
    if failed_seeds:
        sys.exit(1)
    console.print("Nothing was lost or duplicated.")


app()
