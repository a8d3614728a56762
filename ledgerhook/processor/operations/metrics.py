"""State metrics, read from the database on each scrape, and so identical in every process."""

import asyncio
from collections.abc import Iterator, Mapping
from datetime import datetime

from prometheus_client.core import GaugeMetricFamily, Metric

from ledgerhook.processor.base.errors import UnavailableError
from ledgerhook.processor.infrastructure.db.database import Database
from ledgerhook.processor.operations.installation.status import StatusView, read_status

_QUEUE_GAUGE_DESCRIPTIONS = {
    "due": "Jobs that are due now.",
    "throttled": "Due jobs that are waiting for a rate limit.",
    "oldest_due_seconds": "Seconds since the oldest due job became due.",
    "later": "Jobs that are scheduled, backing off or in an external call.",
    "waiting": "Jobs that are waiting for a signal.",
    "parked": "Dead-lettered jobs, which require an operator.",
    "workers": "Live worker processes that serve the queue.",
}
_PROVIDER_GAUGE_DESCRIPTIONS = {
    "backlog": "Jobs that are due, in a call or backing off.",
    "oldest_unfinished_seconds": "Seconds since the oldest job of the backlog became due.",
    "calls_per_second": "Calls that the provider accepted in the last second.",
    "rate_limit_per_second": "The learned or configured rate in force; 0 without one.",
    "throttled": "Whether a rate limit is delaying the calls.",
}


async def collect_state_metrics(db: Database) -> list[Metric]:
    is_writable, metrics = await asyncio.gather(db.is_writable(), _read_status_metrics(db))
    description = "Whether PostgreSQL committed a write and served a read for this scrape."
    return [_build_gauge("database_up", description, is_writable and bool(metrics)), *metrics]


async def _read_status_metrics(db: Database) -> list[Metric]:
    try:
        return list(_build_status_metrics(await read_status(db), db.clock()))
    except UnavailableError:
        return []


def _build_status_metrics(status: StatusView, now: datetime) -> Iterator[Metric]:
    for field_name, description in _QUEUE_GAUGE_DESCRIPTIONS.items():
        values = {name: getattr(queue, field_name) for name, queue in status.queues.items()}
        yield _build_labeled_gauge(f"queue_{field_name}", description, "queue", values)
    for field_name, description in _PROVIDER_GAUGE_DESCRIPTIONS.items():
        values = {name: getattr(view, field_name) or 0 for name, view in status.providers.items()}
        yield _build_labeled_gauge(f"provider_{field_name}", description, "provider", values)
    yield _build_gauge("workers", "Live worker processes.", len(status.workers))
    yield _build_gauge("maintenance", "Whether maintenance mode is on.", status.maintenance)
    paused_providers = dict.fromkeys(status.paused_providers, 1)
    yield _build_labeled_gauge(
        "provider_paused", "The providers that are paused.", "provider", paused_providers
    )
    held_providers = dict.fromkeys(status.held_providers, 1)
    yield _build_labeled_gauge(
        "provider_held", "The providers held after a possible restore.", "provider", held_providers
    )
    yield _build_labeled_gauge("open_cases", "Open cases.", "type", status.open_cases)
    yield _build_labeled_gauge(
        "unapplied_minor", "Unapplied amount in open cases.", "currency", status.unapplied_minor
    )
    yield _build_gauge("enabled_renewals", "Enabled automatic renewals.", status.enabled_renewals)
    yield _build_labeled_gauge(
        "failing_renewals", "Renewals whose last attempt failed.", "cause", status.failing_renewals
    )
    yield _build_labeled_gauge(
        "blocked_carts", "Open carts that cannot be purchased.", "cause", status.blocked_carts
    )
    yield _build_labeled_gauge(
        "endpoint_blocking_purge",
        "The disabled endpoints for which expired events are kept.",
        "endpoint",
        dict.fromkeys(status.endpoints_blocking_purge, 1),
    )
    task_failures = {name: run.error is not None for name, run in status.upkeep.items()}
    yield _build_labeled_gauge(
        "upkeep_failing", "Whether the maintenance task's last run failed.", "step", task_failures
    )
    yield _build_gauge(
        "failed_checks", "Checks of verify with an open case.", len(status.failed_checks)
    )
    if status.last_tick_at:
        age_seconds = (now - status.last_tick_at).total_seconds()
        yield _build_gauge(
            "tick_age_seconds", "Seconds since a maintenance task last finished.", age_seconds
        )
    if status.last_verify:
        age_seconds = (now - status.last_verify.finished_at).total_seconds()
        yield _build_gauge("verify_age_seconds", "Seconds since verify last finished.", age_seconds)


def _build_gauge(name: str, description: str, value: float) -> Metric:
    return GaugeMetricFamily(f"ledgerhook_{name}", description, value)


def _build_labeled_gauge(
    name: str, description: str, label: str, values: Mapping[str, float]
) -> Metric:
    family = GaugeMetricFamily(f"ledgerhook_{name}", description, labels=[label])
    for label_value, value in values.items():
        family.add_metric([label_value], value)
    return family
