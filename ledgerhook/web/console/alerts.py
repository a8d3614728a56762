"""The overview page's alerts, most severe first, each with a link to the relevant page."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Literal, NamedTuple

from ledgerhook.processor.base.currencies import format_amount
from ledgerhook.processor.operations.installation.status import StatusView
from ledgerhook.web.console.formatters import build_url, format_count, format_duration, format_label

QUEUE_LAG_THRESHOLD_SECONDS = 60
MAINTENANCE_STALE_THRESHOLD = timedelta(minutes=3)
_URL_BY_QUEUE = {
    "webhooks": build_url("webhooks", status="parked"),
    "deliveries": build_url("deliveries"),
}


class Alert(NamedTuple):
    severity: Literal["bad", "warn"]
    title: str
    detail: str
    link: str | None = None


def build_alerts(status: StatusView, now: datetime) -> list[Alert]:
    alerts = [
        *_build_system_alerts(status, now),
        *_build_queue_alerts(status),
        *_build_operator_alerts(status),
    ]
    return sorted(alerts, key=lambda alert: alert.severity != "bad")


def _build_system_alerts(status: StatusView, now: datetime) -> Iterator[Alert]:
    failed_checks = {
        *status.failed_checks,
        *(status.last_verify.broken if status.last_verify else ()),
    }
    if failed_checks:
        detail = f"Failed checks: {', '.join(sorted(failed_checks))}."
        yield Alert("bad", "The books do not verify", detail, build_url("cases"))
    if not status.workers:
        detail = "Webhooks are stored, but nothing settles until “ledgerhook worker” is started."
        yield Alert("bad", "No worker is running", detail)
    elif status.last_tick_at and now - status.last_tick_at > MAINTENANCE_STALE_THRESHOLD:
        idle_duration = format_duration((now - status.last_tick_at).total_seconds())
        yield Alert(
            "bad", f"No tick for {idle_duration}", "Orders do not expire, and charts fall behind."
        )
    for name, run in status.upkeep.items():
        if run.error:
            yield Alert("warn", f"The upkeep step {name} is failing", run.error)


def _build_queue_alerts(status: StatusView) -> Iterator[Alert]:
    for name, queue in status.queues.items():
        if queue.oldest_due_seconds > QUEUE_LAG_THRESHOLD_SECONDS and status.workers:
            title = f"The {name} queue is {format_duration(queue.oldest_due_seconds)} behind"
            cause = "Its workers are not keeping up." if queue.workers else "No worker serves it."
            yield Alert("bad", title, f"{format_count(queue.due, 'job')} due. {cause}")
        if queue.parked:
            title = f"{format_count(queue.parked, 'job')} parked in the {name} queue"
            link = _URL_BY_QUEUE.get(name, build_url("cases"))
            yield Alert("warn", title, "Parked work waits until somebody starts it again.", link)


def _format_counts(counts: dict[str, int]) -> str:
    return " · ".join(f"{format_label(name)} {count:,}" for name, count in counts.items())


def _build_operator_alerts(status: StatusView) -> Iterator[Alert]:
    if status.open_cases:
        unapplied_amounts = [
            format_amount(amount_minor, currency)
            for currency, amount_minor in status.unapplied_minor.items()
            if amount_minor
        ]
        title = format_count(sum(status.open_cases.values()), "open case")
        if unapplied_amounts:
            title += f", with {' and '.join(unapplied_amounts)} unapplied"
        yield Alert("warn", title, _format_counts(status.open_cases), build_url("cases"))
    if unmatched_count := status.queues["webhooks"].waiting:
        title = format_count(unmatched_count, "unmatched webhook")
        detail = "Money for a payment that nobody registered is off the books until it is adopted."
        yield Alert("warn", title, detail, build_url("webhooks", status="unmatched"))
    for noun, counts_by_cause in (
        ("failing renewal", status.failing_renewals),
        ("blocked cart", status.blocked_carts),
    ):
        if counts_by_cause:
            title = format_count(sum(counts_by_cause.values()), noun)
            yield Alert("warn", title, _format_counts(counts_by_cause))
    for name in status.endpoints_blocking_purge:
        title = f"The disabled endpoint {name} blocks the purge of events"
        yield Alert("warn", title, "Enable it or delete it.", build_url("deliveries"))
    if status.maintenance:
        yield Alert("warn", "Maintenance mode is on", "New orders are refused.")
    for name in status.held_providers:
        detail = "Its refunds and off-session charges wait until its event list has been read."
        yield Alert("warn", f"The provider {name} is held after a possible restore", detail)
    for name in status.paused_providers:
        detail = "Its refunds and off-session charges are held."
        yield Alert("warn", f"The provider {name} is paused", detail, build_url("providers"))
