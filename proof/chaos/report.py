"""Summary table of simulation results, and their pass criteria."""

from collections import Counter, defaultdict
from statistics import median

from rich import box
from rich.table import Table

RECOVERY_LIMIT_SECONDS = 15


def _sum_counters(counters):
    total = Counter()
    for counter in counters:
        total.update(counter)
    return total


def list_failures(result, recovery_limit_seconds=RECOVERY_LIMIT_SECONDS):
    """Return the failure messages. Untriggered faults are not reported for an aborted run."""
    slow_recoveries = [
        f"recovery took {elapsed_seconds:.1f} s after: {name}. Last to recover: {blocked_by}."
        for name, elapsed_seconds, blocked_by in result.recovery_times
        if elapsed_seconds > recovery_limit_seconds
    ]
    if result.failures:
        return result.failures + slow_recoveries
    counts = {**result.fault_counts, **result.webhook_fault_counts}
    return [
        *(f"never triggered: {name}" for name, count in counts.items() if not count),
        *(
            f"not detected: {name}"
            for name, message in result.detected_errors.items()
            if message is None
        ),
        *slow_recoveries,
    ]


def build_summary(results, elapsed_seconds):
    table = Table(box=box.SIMPLE_HEAD)
    table.add_column(f"Total of {len(results)} seeds in {elapsed_seconds:.0f} s")
    for heading in ("Count", "Recovery, median", "maximum"):
        table.add_column(heading, justify="right")
    classifications = _sum_counters(result.classifications for result in results)
    for counts in (
        _sum_counters(result.totals for result in results),
        {f"payments classified as {name}": count for name, count in classifications.most_common()},
        _sum_counters(result.webhook_fault_counts for result in results),
    ):
        for name, count in counts.items():
            table.add_row(name, f"{count:,}")
        table.add_section()

    fault_counts = _sum_counters(result.fault_counts for result in results)
    seconds_by_fault = defaultdict(list)
    for result in results:
        for name, recovery_seconds, _ in result.recovery_times:
            seconds_by_fault[name].append(recovery_seconds)
            seconds_by_fault["all faults"].append(recovery_seconds)
    for name, count in [*sorted(fault_counts.items()), ("all faults", fault_counts.total())]:
        statistics = (
            (median(seconds_by_fault[name]), max(seconds_by_fault[name]))
            if seconds_by_fault[name]
            else ()
        )
        table.add_row(name, f"{count:,}", *(f"{value:.1f} s" for value in statistics))
    return table
