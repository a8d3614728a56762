"""The spans of one batch of jobs. A span that is never ended is not exported."""

import copy
import time
from collections.abc import Sequence
from functools import partial
from typing import Any

from opentelemetry.context import Context
from opentelemetry.trace import Link, SpanKind, Tracer, get_current_span

from ledgerhook.processor.infrastructure.db.database import Database, LockConflictError
from ledgerhook.processor.infrastructure.db.pool import Connection
from ledgerhook.processor.infrastructure.db.unit_of_work import Command
from ledgerhook.processor.infrastructure.maintenance_tasks import MAINTENANCE_QUEUE
from ledgerhook.processor.infrastructure.outbox.fan_out import FAN_OUT_QUEUE
from ledgerhook.processor.infrastructure.queues.attempts import LeasedJob
from ledgerhook.processor.infrastructure.queues.jobs import BULK_SUFFIX, Job
from ledgerhook.processor.operations.tracing.contexts import find_parent_headers
from ledgerhook.processor.operations.tracing.scopes import PROPAGATOR, Scope, record_error

_UNTRACED_QUEUES = (FAN_OUT_QUEUE.name, MAINTENANCE_QUEUE.name)
"""Their jobs run continually, and belong to no one request."""


class JobBatchTrace:
    def __init__(self, db: Database, tracer: Tracer) -> None:
        self._db = db
        self._tracer = tracer
        self._start_time = time.time_ns()
        self._scopes: list[Scope] = []

    async def start_spans(
        self, conn: Connection, jobs: Sequence[Job], commands: Sequence[Command[Any]]
    ) -> list[Command[Any]]:
        self._scopes = []  # a retried transaction claims again
        if not jobs or jobs[0].queue in _UNTRACED_QUEUES:
            return list(commands)
        self._queue = jobs[0].queue
        parent_headers = await self._db.read_in_transaction(
            conn,
            self._db.create_read_only_uow(),
            [partial(find_parent_headers, job) for job in jobs],
        )
        self._scopes = list(map(self._start_job_span, jobs, parent_headers, strict=True))
        return [
            partial(scope.run_command, command)
            for scope, command in zip(self._scopes, commands, strict=True)
        ]

    def _start_job_span(self, job: Job, parent_headers: dict[str, str]) -> Scope:
        parent, links = PROPAGATOR.extract(parent_headers, Context()), []
        if job.lane.endswith(BULK_SUFFIX):  # no backend shows a trace of 100,000 refunds
            parent, links = Context(), [Link(get_current_span(parent).get_span_context())]
        attributes: dict[str, str | int] = {
            "messaging.destination.name": job.queue,
            "messaging.destination.partition.id": job.lane,
            "messaging.message.id": job.id,
            "ledgerhook.attempt": job.attempts + 1,
        }
        span = self._tracer.start_span(
            f"process {job.queue}", parent, SpanKind.CONSUMER, attributes, links, self._start_time
        )
        return Scope(span, job)

    def end_spans(self, results: Sequence[Any]) -> list[Any]:
        if not self._scopes:
            return list(results)
        traced_results, attempted_scopes, finished_scopes = [], [], []
        for scope, result in zip(self._scopes, results, strict=True):
            if isinstance(result, LeasedJob):
                result = copy.replace(result, trace=scope.activate())
                attempted_scopes.append(scope)
            elif not _is_deferred(scope, result):
                if isinstance(result, Exception):
                    record_error(scope.span, result)
                attempted_scopes.append(scope)
                finished_scopes.append(scope)
            traced_results.append(result)
        self._link_spans(attempted_scopes)
        for scope in finished_scopes:
            scope.end_span()
        return traced_results

    def _link_spans(self, scopes: list[Scope]) -> None:
        """Add a span for the transaction that `scopes` share, with links in both directions."""
        job_spans = [scope.span for scope in scopes if scope.span.is_recording()]
        if len(job_spans) < 2:
            return
        batch_span = self._tracer.start_span(
            f"batch {self._queue}",
            Context(),
            attributes={"messaging.batch.message_count": len(scopes)},
            links=[Link(span.get_span_context()) for span in job_spans],
            start_time=self._start_time,
        )
        for span in job_spans if batch_span.is_recording() else ():
            span.add_link(batch_span.get_span_context())
        batch_span.end()


def _is_deferred(scope: Scope, result: object) -> bool:
    """Return whether the job did nothing, as it does every few seconds at a paused provider."""
    if isinstance(result, Exception):
        return isinstance(result, LockConflictError)
    job, updated_job = scope.job, scope.updated_job
    is_attempt_unused = job and updated_job and updated_job.attempts == job.attempts
    return bool(is_attempt_unused) and not scope.has_other_changes
