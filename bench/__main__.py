"""Run scenarios and print a table that compares their measurements with the targets."""

import argparse
import importlib
import os
import pkgutil
import platform
import sys
import traceback
from collections import defaultdict

from rich.console import Console

from bench import scenarios
from bench.harness.measurements import build_table
from bench.harness.run import BenchmarkRun


def discover_scenarios():
    names = sorted(module.name for module in pkgutil.iter_modules(scenarios.__path__))
    names.sort(key=lambda name: name not in ("peer", "plain"))
    return {name: importlib.import_module(f"bench.scenarios.{name}") for name in names}


def parse_arguments(available_scenarios):
    large_names = [
        name for name, module in available_scenarios.items() if getattr(module, "IS_LARGE", False)
    ]
    groups = {
        "default": [name for name in available_scenarios if name not in large_names],
        "large": large_names,
        "all": list(available_scenarios),
    }
    help_lines = [
        f"  {name:16}{'(large) ' * (name in large_names)}{module.__doc__.splitlines()[0]}"
        for name, module in available_scenarios.items()
    ]
    parser = argparse.ArgumentParser(
        prog="python -m bench",
        description=__doc__,
        epilog="\n".join(["scenarios:", *help_lines]),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("scenario", nargs="*", help="a scenario, or default, large or all")
    parser.add_argument("--scale", type=float, default=1.0, help="a fraction of the full size")
    parser.add_argument("--runs", type=int, default=1, help="report the median of RUNS runs")
    parser.add_argument("--no-peer", action="store_true", help="skip the peer and its targets")
    arguments = parser.parse_args()
    names = [
        name
        for selector in arguments.scenario or ["default"]
        for name in groups.get(selector, [selector])
    ]
    if unknown_names := [name for name in names if name not in available_scenarios]:
        parser.error(
            f"no scenario named {unknown_names[0]}; choose from {', '.join(available_scenarios)}"
        )
    if not (arguments.scale > 0 and arguments.runs > 0):
        parser.error("--scale and --runs must be greater than 0")
    return arguments, {name: available_scenarios[name] for name in names}


def main():
    arguments, selected_scenarios = parse_arguments(discover_scenarios())
    results, failed_names = defaultdict(list), []
    for run_number in range(1, arguments.runs + 1):
        run = BenchmarkRun(arguments.scale, include_peer=not arguments.no_peer)
        for name, scenario in selected_scenarios.items():
            print(f"Run {run_number} of {arguments.runs}: {name}", file=sys.stderr)
            try:
                # Measurements are recorded only if the whole scenario and `verify` pass.
                measurements = list(scenario.measure_scenario(run))
            except Exception:
                traceback.print_exc()
                failed_names.append(name)
                continue
            for measurement in measurements:
                results[name, measurement.name].append(measurement)
    Console(width=200, markup=False, highlight=False).print(build_table(results))
    print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}.")
    if arguments.scale != 1:
        print(f"At {arguments.scale:g} of the full size; the targets apply to the full size.")
    if failed_names:
        sys.exit(f"Failed: {', '.join(dict.fromkeys(failed_names))}")


if __name__ == "__main__":
    main()
