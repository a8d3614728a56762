"""Bar charts of received money, as percentages that a template turns into SVG."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from decimal import Decimal
from typing import NamedTuple

from ledgerhook.processor.base.currencies import format_amount, to_decimal
from ledgerhook.processor.operations.overview.activity import HourView
from ledgerhook.web.console.formatters import format_label

_MIN_HEIGHT_PERCENT = 2
"""The minimum segment height, so that one underpayment in a million payments is visible."""


class Period(NamedTuple):
    bar_count: int
    bar_hours: int
    label_interval: int
    label_format: str

    @property
    def hours(self) -> int:
        return self.bar_count * self.bar_hours


PERIODS = {
    "24h": Period(24, 1, 4, "%H:%M"),
    "7d": Period(28, 6, 4, "%a %d"),
    "30d": Period(30, 24, 5, "%d %b"),
}


class Segment(NamedTuple):
    series: str
    top_percent: float
    height_percent: float


class Bar(NamedTuple):
    label: str
    title: str
    segments: list[Segment]


@dataclass(frozen=True)
class Chart:
    bars: list[Bar]
    scale: list[str]
    """The labels of the top, middle and bottom lines."""
    totals: dict[str, int]


def list_currencies(hours: Sequence[HourView]) -> list[str]:
    """Return the currencies in `hours`, by descending payment count."""
    payment_counts: Counter[str] = Counter()
    for activity in hours:
        payment_counts[activity.currency] += activity.payments
    return [currency for currency, _ in payment_counts.most_common()]


def build_volume_chart(
    hours: Sequence[HourView], period: Period, now: datetime, currency: str
) -> Chart:
    points = [
        (activity.hour, "received", activity.amount_minor)
        for activity in hours
        if activity.currency == currency and activity.classification != "duplicate"
    ]

    def format_tick(amount_minor: int) -> str:
        return _format_compact_number(to_decimal(amount_minor, currency))

    return _build_chart(
        points, period, now, lambda amount: format_amount(amount, currency), format_tick
    )


def build_classification_chart(hours: Sequence[HourView], period: Period, now: datetime) -> Chart:
    points = [
        (activity.hour, str(activity.classification), activity.payments) for activity in hours
    ]
    return _build_chart(
        points, period, now, "{:,}".format, lambda count: _format_compact_number(Decimal(count))
    )


def _format_compact_number(number: Decimal) -> str:
    for suffix, power in (("B", 9), ("M", 6), ("k", 3)):
        if number >= 10**power:
            return f"{number.scaleb(-power).normalize():,f}{suffix}"
    return f"{number.normalize():f}"


def _build_chart(
    points: list[tuple[datetime, str, int]],
    period: Period,
    now: datetime,
    format_value: Callable[[int], str],
    format_tick: Callable[[int], str],
) -> Chart:
    bar_duration = timedelta(hours=period.bar_hours)
    midnight = now.replace(hour=0, minute=0, second=0, microsecond=0)
    first_bar_start = (
        midnight + ((now - midnight) // bar_duration - period.bar_count + 1) * bar_duration
    )
    sums: list[Counter[str]] = [Counter() for _ in range(period.bar_count)]
    for hour, series, value in points:
        if 0 <= (index := (hour - first_bar_start) // bar_duration) < period.bar_count:
            sums[index][series] += value
    totals = dict(sum(sums, Counter()).most_common())
    axis_maximum = _compute_axis_maximum(max(bar_sums.total() for bar_sums in sums))

    bars = []
    for index, values in enumerate(sums):
        start = first_bar_start + index * bar_duration
        stack = {series: values[series] for series in totals if values[series]}
        has_label = (period.bar_count - index) % period.label_interval == 2
        tooltip_lines = "".join(
            f"\n{format_label(series)}: {format_value(value)}" for series, value in stack.items()
        )
        label = start.strftime(period.label_format) if has_label else ""
        bars.append(
            Bar(
                label,
                f"From {start:%d %b %H:%M} UTC{tooltip_lines}",
                _stack_segments(stack, axis_maximum),
            )
        )
    return Chart(bars, [format_tick(axis_maximum), format_tick(axis_maximum // 2), "0"], totals)


def _compute_axis_maximum(max_value: int) -> int:
    """Return a round, even axis maximum more than 5% above `max_value`."""
    unit = int(10 ** (len(str(max_value)) - 1))
    candidates = (unit * tenths // 10 for tenths in (12, 16, 20, 30, 40, 60, 80, 100, 120))
    return next(value for value in candidates if value > max_value * 1.05 and value % 2 == 0)


def _stack_segments(values: dict[str, int], axis_maximum: int) -> list[Segment]:
    segments, top_percent = [], 100.0
    for series, value in values.items():
        height_percent = max(_MIN_HEIGHT_PERCENT, 100 * value / axis_maximum)
        top_percent -= height_percent
        segments.append(Segment(series, round(top_percent, 2), round(height_percent, 2)))
    return segments
