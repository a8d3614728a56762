"""The span of a request or a job, as the parent of the calls, jobs and events that it causes."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from opentelemetry.trace import Span, StatusCode, set_span_in_context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from ledgerhook.processor.infrastructure.db.unit_of_work import Command, UnitOfWork
from ledgerhook.processor.infrastructure.queues.jobs import Job
from ledgerhook.processor.operations.tracing.contexts import list_context_ids, save_context

PROPAGATOR = TraceContextTextMapPropagator()
"""Not the global propagator, whose baggage can hold any of a caller's data."""


def build_trace_headers(span: Span) -> dict[str, str]:
    headers: dict[str, str] = {}
    PROPAGATOR.inject(headers, set_span_in_context(span))
    return headers


def record_error(span: Span, error: BaseException) -> None:
    """Record only the type of `error`, because its message can contain a URL, a body or a row."""
    span.set_attribute("error.type", type(error).__name__)
    span.set_status(StatusCode.ERROR)


@dataclass
class Scope:
    span: Span
    job: Job | None = None
    """As it was claimed."""
    updated_job: Job | None = None
    """As the last command left it."""
    has_other_changes: bool = False

    def run_command[T](self, command: Command[T], uow: UnitOfWork) -> T:
        """Run `command`, and store this span as the parent of its new jobs and events."""
        start_index = len(uow.get_changes())
        result = command(uow)
        self.has_other_changes = False
        for row_type, key, old_row, new_row, _ in uow.get_changes()[start_index:]:
            if self.job and row_type is Job and key == self.job.id:
                self.updated_job = new_row if isinstance(new_row, Job) else None
                continue
            self.has_other_changes = True
            for context_id in list_context_ids(new_row) if old_row is None else ():
                save_context(uow, context_id, build_trace_headers(self.span))
        return result

    @contextmanager
    def activate(self) -> Iterator[None]:
        """Be the current scope until the block exits, then end the span."""
        try:
            with current_scope.set(self):
                yield
        except BaseException as error:
            record_error(self.span, error)
            raise
        finally:
            self.end_span()

    def end_span(self) -> None:
        if self.job and (job := self.updated_job):
            is_attempt_used = job.attempts > self.job.attempts
            if job.due_at is None or (is_attempt_used and not (job.lease or job.waits_for)):
                self.span.set_status(StatusCode.ERROR, job.reason)
                self.span.set_attribute("ledgerhook.dead_lettered", job.due_at is None)
        self.span.end()


current_scope: ContextVar[Scope | None] = ContextVar("current_scope", default=None)
