"""Runs one batch of a partition: claims due jobs, runs their handlers and makes their calls."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from itertools import starmap
from typing import Any

from ledgerhook.processor.base.errors import UnavailableError
from ledgerhook.processor.base.logs import describe_error, log
from ledgerhook.processor.infrastructure.db.database import Database, LockConflictError
from ledgerhook.processor.infrastructure.db.errors import DatabaseUnavailableError
from ledgerhook.processor.infrastructure.db.pool import Connection
from ledgerhook.processor.infrastructure.db.unit_of_work import Command, UnitOfWork
from ledgerhook.processor.infrastructure.queues.jobs import Job
from ledgerhook.processor.infrastructure.queues.leases import Lease, LeaseExpired, current_lease
from ledgerhook.processor.infrastructure.queues.priorities import (
    build_caller,
    select_throttled_claim_query,
)
from ledgerhook.processor.infrastructure.queues.queue import (
    Defer,
    ExternalCall,
    Outcome,
    Queue,
    Retry,
    apply_outcome,
    make_noop_command,
)
from ledgerhook.processor.infrastructure.rate_limits.limiter import current_caller
from ledgerhook.processor.infrastructure.services import Services
from ledgerhook.sql import load_queries

MIN_DUE_AT = datetime(2000, 1, 1, tzinfo=UTC)
LOCK_CONFLICT_DELAY_SECONDS = 0.05
_UNAVAILABLE_DELAY_SECONDS = 5
_NO_TRACE = nullcontext()


@dataclass(frozen=True)
class LeasedJob:
    job: Job
    call: ExternalCall
    lease: Lease
    trace: AbstractContextManager[None] = _NO_TRACE
    """Entered for the call and the recording of its result."""


@dataclass(frozen=True)
class BatchResult:
    claimed_jobs: list[Job]
    leased_jobs: list[LeasedJob]
    lock_conflict_count: int
    unexpected_error: Exception | None


async def attempt_batch(
    db: Database,
    queue: Queue,
    partition: str,
    limit: int,
    due_from: datetime,
    *,
    is_throttled: bool = False,
) -> BatchResult:
    claimed_jobs: list[Job] = []
    query_name = "claim_jobs"
    if is_throttled:  # a claim of the newest jobs moves `due_from` past the older ones
        query_name, due_from = select_throttled_claim_query(queue, partition), MIN_DUE_AT
    commands: list[Command[Any]] = []
    batch_trace = db.tracer.create_batch_trace() if db.tracer else None

    async def claim_jobs(conn: Connection, uow: UnitOfWork) -> Sequence[Command[Any]]:
        sql = load_queries("jobs")[query_name]
        records = await conn.fetch(sql, queue.name, partition, due_from, uow.now, limit)
        claimed_jobs[:] = starmap(Job, records)
        uow.attach_rows(Job, claimed_jobs)
        commands[:] = [partial(_attempt_job, db, queue, job) for job in claimed_jobs]
        if batch_trace:
            commands[:] = await batch_trace.start_spans(conn, claimed_jobs, commands)
        return commands

    try:
        results = await db.commit_collected_batch(claim_jobs, "begin_claim")
    except Exception as error:
        if isinstance(error, UnavailableError) or not claimed_jobs:
            raise
        # A job in the batch cannot be written. Bisection isolates it.
        results = await db.commit_commands(commands)
    if batch_trace:
        results = batch_trace.end_spans(results)

    failure_commands = [
        partial(_apply_outcome_if_unchanged, job, _convert_error_to_outcome(job, result))
        for job, result in zip(claimed_jobs, results, strict=True)
        if isinstance(result, Exception) and not isinstance(result, DatabaseUnavailableError)
    ]
    await db.commit_commands(failure_commands)
    leased_jobs = [result for result in results if isinstance(result, LeasedJob)]
    errors = [result for result in results if isinstance(result, Exception)]
    return BatchResult(
        claimed_jobs,
        leased_jobs,
        sum(isinstance(error, LockConflictError) for error in errors),
        next(filter(_is_unexpected, errors), None),
    )


def _attempt_job(db: Database, queue: Queue, claimed_job: Job, uow: UnitOfWork) -> LeasedJob | None:
    job = uow.get(Job, claimed_job.id)
    if job is None or (job is not claimed_job and job != claimed_job):
        return None
    outcome = queue.handler(uow, job)
    leased_job = apply_outcome(uow, job, outcome, is_after_call=False)
    if leased_job and leased_job.due_at and isinstance(outcome, ExternalCall):
        return LeasedJob(leased_job, outcome, Lease(db.clock, leased_job.due_at))
    return None


def _apply_outcome_if_unchanged(claimed_job: Job, outcome: Outcome, uow: UnitOfWork) -> None:
    job = uow.get(Job, claimed_job.id)
    if job is not None and job == claimed_job:
        apply_outcome(uow, job, outcome, is_after_call=False)


def _is_unexpected(error: Exception) -> bool:
    return not isinstance(error, LockConflictError | UnavailableError)


def _convert_error_to_outcome(job: Job, error: Exception) -> Outcome:
    if isinstance(error, LockConflictError):
        return Defer(LOCK_CONFLICT_DELAY_SECONDS)
    if isinstance(error, UnavailableError):
        return Defer(_UNAVAILABLE_DELAY_SECONDS)
    log.error("job_failed", job_id=job.id, exc_info=error)
    return Retry(describe_error(error))


async def execute_external_call(services: Services, leased_job: LeasedJob) -> None:
    """Make the call and record its result. Raise an unexpected error after recording a retry."""

    def record_if_leased(record_result: Command[Outcome], uow: UnitOfWork) -> None:
        job = uow.get(Job, leased_job.job.id)
        if job is not None and job.lease == leased_job.job.lease:
            apply_outcome(uow, job, record_result(uow), is_after_call=True)

    try:
        caller = build_caller(leased_job.job, services.db.clock())
        with current_lease.set(leased_job.lease), current_caller.set(caller):
            record_result = await leased_job.call.send_request(services)
        await services.db.commit_command(partial(record_if_leased, record_result))
    except LeaseExpired:  # the job is due again, as after a crash
        log.warning("lease_expired", job_id=leased_job.job.id)
    except DatabaseUnavailableError:
        raise
    except Exception as error:
        outcome = _convert_error_to_outcome(leased_job.job, error)
        await services.db.commit_command(partial(record_if_leased, make_noop_command(outcome)))
        if _is_unexpected(error):
            raise
