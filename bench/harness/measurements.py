"""Scenario measurements, and the table that compares each with its target."""

import math
from dataclasses import dataclass
from statistics import median

from rich import box
from rich.table import Column, Table


@dataclass(frozen=True)
class Baseline:
    name: str
    value: float


@dataclass(frozen=True)
class Measurement:
    """`minimum` and `upper_limit` are multiples of `baseline` if it is set, otherwise in `unit`."""

    name: str
    value: float
    unit: str
    baseline: Baseline | None = None
    minimum: float | None = None
    upper_limit: float | None = None

    @property
    def normalized_value(self):
        return self.value / self.baseline.value if self.baseline else self.value


def get_percentile_ms(durations_seconds, percent):
    return sorted(durations_seconds)[math.ceil(len(durations_seconds) * percent / 100) - 1] * 1000


def build_table(results):
    """Build the report. `results` maps (scenario, measurement name) to one measurement per run."""
    numeric_columns = [
        Column(title, justify="right") for title in ("Median", "Range", "Ratio", "Target")
    ]
    report = Table("Scenario", "Measurement", *numeric_columns, "Result", box=box.MARKDOWN)
    for (scenario, name), measurements in results.items():
        report.add_row(scenario, name, *format_cells(measurements))
    return report


def format_cells(measurements):
    first_measurement = measurements[0]
    values = [measurement.value for measurement in measurements]
    # Each run is compared with its own baseline, so that a temporary slowdown affects both.
    normalized_value = median(measurement.normalized_value for measurement in measurements)
    target_unit = (
        f"x {first_measurement.baseline.name}"
        if first_measurement.baseline
        else first_measurement.unit
    )
    target, result = "", ""
    if first_measurement.minimum is not None:
        target, result = (
            f">= {first_measurement.minimum:g} {target_unit}",
            _format_result(normalized_value >= first_measurement.minimum),
        )
    elif first_measurement.upper_limit is not None:
        target, result = (
            f"< {first_measurement.upper_limit:g} {target_unit}",
            _format_result(normalized_value < first_measurement.upper_limit),
        )
    return (
        f"{_format_number(median(values))} {first_measurement.unit}",
        f"{_format_number(min(values))} - {_format_number(max(values))}"
        if len(measurements) > 1
        else "",
        f"{normalized_value:.2f} {target_unit}" if first_measurement.baseline else "",
        target,
        result,
    )


def _format_result(is_met):
    return "met" if is_met else "MISSED"


def _format_number(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
