"""Jobs: one row per pending task, with its attempt count and next due time."""

from datetime import datetime

from ledgerhook.processor.infrastructure.db.pool import Connection
from ledgerhook.processor.infrastructure.db.rows import Row
from ledgerhook.processor.infrastructure.db.unit_of_work import UnitOfWork
from ledgerhook.processor.infrastructure.notifier import JobNotifier
from ledgerhook.sql import load_queries

BULK_SUFFIX = "/bulk"
"""Ends the name of the partition that holds a dependency's bulk work."""


class Job(Row, frozen=True, gc=False):
    table = "jobs"
    updatable_columns = frozenset(
        {"lane", "due_at", "attempts", "lease", "waits_for", "reason", "unfinished_since"}
    )
    on_conflict = "(id) DO UPDATE SET " + ", ".join(
        f"{name} = excluded.{name}" for name in sorted(updatable_columns)
    )
    row_locked = True

    id: str
    queue: str
    lane: str
    """The partition: the job's dependency, such as a provider. A slow one blocks no other."""
    subject_id: str
    due_at: datetime | None
    """None for a dead letter. During an external call, the lease's expiry time."""
    attempts: int = 0
    lease: str | None = None
    waits_for: str | None = None
    reason: str | None = None
    unfinished_since: datetime | None = None
    """When the job first became due, if it is in an external call or in back-off."""

    @property
    def dependency(self) -> str:
        return self.lane.removesuffix(BULK_SUFFIX)


def build_job_id(queue: str, subject_id: str) -> str:
    return f"{queue}:{subject_id}"


def enqueue_job(
    uow: UnitOfWork, queue: str, subject_id: str, partition: str, due_at: datetime | None = None
) -> None:
    """Insert the job, or reset the existing job for `subject_id` in `queue`."""
    uow.add(Job(build_job_id(queue, subject_id), queue, partition, subject_id, due_at or uow.now))


class Signal(Row, frozen=True, gc=False):
    table = ""
    key = None

    name: str


def send_signal(uow: UnitOfWork, name: str) -> None:
    """Make the jobs that wait for `name` due now."""
    uow.add(Signal(name))


async def resume_signalled_jobs(conn: Connection, uow: UnitOfWork) -> None:
    if names := {signal.name for signal in uow.get_changed_rows(Signal)}:
        await conn.execute(load_queries("jobs")["wake_waiting_jobs"], list(names), uow.now)


def notify_due_jobs(notifier: JobNotifier, uow: UnitOfWork) -> None:
    """Notify the workers of each partition in which the committed batch made a job due."""
    due_jobs = (job for job in uow.get_changed_rows(Job) if job.due_at and job.due_at <= uow.now)
    for queue, partition in {(job.queue, job.lane) for job in due_jobs}:
        notifier.notify_partition(queue, partition)
