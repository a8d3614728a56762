"""Process metrics. Counters are updated once per commit, from the rows that the batch wrote."""

import collections
import time
from typing import cast

import aiohttp
from prometheus_client import Counter, Histogram

from ledgerhook.processor.infrastructure.db.unit_of_work import UnitOfWork
from ledgerhook.processor.infrastructure.queues.jobs import Job

_BUCKETS_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 120)

REQUESTS = Histogram(
    "ledgerhook_request_seconds",
    "Duration of HTTP requests.",
    ["route", "status"],
    buckets=_BUCKETS_SECONDS,
)
SHED_REQUESTS = Counter("ledgerhook_requests_shed", "Requests rejected at a limit.", ["reason"])
BAD_SIGNATURES = Counter(
    "ledgerhook_bad_signatures", "Webhooks that failed authentication.", ["provider"]
)
_JOB_ATTEMPTS = Counter("ledgerhook_jobs", "Job attempts.", ["queue", "lane", "outcome"])
_BATCH_WAIT_DURATION = Histogram(
    "ledgerhook_batch_wait_seconds",
    "How long the oldest job of each batch had been due.",
    ["queue"],
    buckets=_BUCKETS_SECONDS,
)
_CALL_DURATION = Histogram(
    "ledgerhook_call_seconds",
    "Duration of calls to providers and endpoints, until the response headers.",
    ["host", "outcome"],
    buckets=_BUCKETS_SECONDS,
)
_INSERT_COUNTERS_BY_TABLE = {
    "payment_events": Counter(
        "ledgerhook_payment_events", "Payment events, including classifications.", ["type"]
    ),
    "ledger_transactions": Counter("ledgerhook_transactions", "Ledger transactions.", ["type"]),
    "cases": Counter("ledgerhook_cases_opened", "New cases.", ["type"]),
}


def record_commit_metrics(uow: UnitOfWork) -> None:
    insert_counts: collections.Counter[tuple[str, str]] = collections.Counter()
    attempt_counts: collections.Counter[tuple[str, str, str]] = collections.Counter()
    wait_seconds_by_queue: dict[str, float] = {}
    for row_type, _, old_row, new_row, _ in uow.get_changes():
        if old_row is None:
            if row_type.table in _INSERT_COUNTERS_BY_TABLE:
                insert_counts[row_type.table, new_row.type] += 1  # type: ignore[union-attr]
        elif isinstance(old_row, Job):
            if outcome := _classify_attempt(old_row, cast("Job | None", new_row)):
                attempt_counts[old_row.queue, old_row.lane, outcome] += 1
            if (
                old_row.queue not in wait_seconds_by_queue
                and old_row.due_at
                and old_row.due_at <= uow.now
            ):
                wait_seconds_by_queue[old_row.queue] = (uow.now - old_row.due_at).total_seconds()
    for (table, type), count in insert_counts.items():
        _INSERT_COUNTERS_BY_TABLE[table].labels(type).inc(count)
    for labels, count in attempt_counts.items():
        _JOB_ATTEMPTS.labels(*labels).inc(count)
    for queue, wait_seconds in wait_seconds_by_queue.items():
        _BATCH_WAIT_DURATION.labels(queue).observe(wait_seconds)


def _classify_attempt(old_job: Job, new_job: Job | None) -> str | None:
    if new_job is None:
        return "done"
    if new_job.due_at is None:
        return "parked"
    # An attempt with an external call is counted when it is leased; `Defer` reverts the count.
    has_used_attempt = new_job.attempts == old_job.attempts + (old_job.lease is None)
    if new_job.lease is None and new_job.waits_for is None and has_used_attempt:
        return "failed"
    return None


async def measure_call_duration(
    request: aiohttp.ClientRequest, send_request: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    start_time, outcome = time.monotonic(), "no_reply"
    try:
        response = await send_request(request)
        outcome = "429" if response.status == 429 else f"{response.status // 100}xx"
        return response
    finally:
        # Label by host only, because a path can contain a token.
        _CALL_DURATION.labels(request.url.host, outcome).observe(time.monotonic() - start_time)
