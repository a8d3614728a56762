"""Queue definitions: a handler returns an outcome for one job, and the outcome updates the job."""

import random
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import TYPE_CHECKING

from ledgerhook.processor.base.hooks import Hook, Registry
from ledgerhook.processor.base.ids import generate_id
from ledgerhook.processor.infrastructure.db.unit_of_work import Command, UnitOfWork
from ledgerhook.processor.infrastructure.queues.jobs import Job
from ledgerhook.processor.infrastructure.rate_limits.store import DependencyType

if TYPE_CHECKING:
    from ledgerhook.processor.infrastructure.services import Services

LEASE_SECONDS = 5
"""A live worker renews its leases, so this is how long a dead worker's jobs stay leased."""
MAX_RETRY_AFTER_SECONDS = 6 * 3600
_THROTTLED_BACKOFF_SECONDS = 1
_SIGNAL_POLL_DELAYS_SECONDS = (1, 4, 15, 60, 600, 3600, 6 * 3600)


@dataclass(frozen=True)
class Retry:
    """The attempt failed. The job backs off, and is dead-lettered after its last attempt."""

    reason: str
    after_seconds: float = 0
    """The minimum delay, such as the value of a `Retry-After` header."""


@dataclass(frozen=True)
class Throttled(Retry):
    """A rate limit prevented the request's execution, so the attempt is not counted."""


@dataclass(frozen=True)
class Defer:
    """Run the job again after `seconds`, without counting an attempt."""

    seconds: float


@dataclass(frozen=True)
class WaitForSignal:
    """Run the job again on `signal`, and periodically in case it is missed. Never dead-letters."""

    signal: str


@dataclass(frozen=True)
class DeadLetter:
    """Stop retrying the job until an operator intervenes."""

    reason: str


@dataclass(frozen=True)
class ExternalCall:
    """Commit, then run `send_request` outside any transaction.

    It returns the command that records its result, which runs only if the job still has the lease
    of this attempt.
    """

    send_request: Callable[[Services], Awaitable[Command[Outcome]]]


type Outcome = Retry | Defer | WaitForSignal | DeadLetter | None
"""None means that the job is complete."""


def make_noop_command(outcome: Outcome) -> Command[Outcome]:
    """Return a command that writes nothing and returns `outcome`."""
    return lambda _uow: outcome


@dataclass(frozen=True)
class Queue:
    name: str
    handler: Callable[[UnitOfWork, Job], Outcome | ExternalCall]
    backoff_seconds: Sequence[float]
    calls_per_partition: int | None = None
    """The maximum calls in flight per partition and worker process; None if the queue makes none.
    """
    dependency_type: DependencyType | None = None
    """What the queue's calls go to. Its rate limit bounds the jobs that a worker claims."""


QUEUES: Registry[str, Queue] = Registry()
job_dead_lettered: Hook[[UnitOfWork, Job]] = Hook()


def _add_jitter(backoff_seconds: float, retry_after_seconds: float = 0) -> float:
    """Return up to 20% less than `backoff_seconds`, but no less than `retry_after_seconds`."""
    min_delay_seconds = min(retry_after_seconds, MAX_RETRY_AFTER_SECONDS)
    min_delay_seconds += random.uniform(0, min(1, min_delay_seconds / 5))
    return max(backoff_seconds * random.uniform(0.8, 1), min_delay_seconds)


def apply_outcome(
    uow: UnitOfWork, job: Job, outcome: Outcome | ExternalCall, *, is_after_call: bool
) -> Job | None:
    """Apply `outcome` to `job`, and return the job if it is now leased for an external call."""
    if uow.get(Job, job.id) is not job:
        return None  # the command enqueued the job again
    if outcome is None:
        uow.delete(job)
        return None
    # The attempt is counted before a call, so that a crash during it counts too.
    attempts = job.attempts if is_after_call else job.attempts + 1

    def reschedule_job(delay_seconds: float, **changes: object) -> Job:
        defaults = {
            "lease": None,
            "waits_for": None,
            "attempts": attempts,
            "unfinished_since": job.unfinished_since or job.due_at,
        }
        return uow.update(
            job, due_at=uow.now + timedelta(seconds=delay_seconds), **defaults | changes
        )

    backoff_seconds = QUEUES[job.queue].backoff_seconds
    match outcome:
        case ExternalCall():
            return reschedule_job(LEASE_SECONDS, lease=generate_id("lease"))
        case Defer(seconds):
            # After a call, the job's work is done until its next scheduled run.
            unfinished_since = None if is_after_call else job.unfinished_since
            reschedule_job(seconds, attempts=attempts - 1, unfinished_since=unfinished_since)
        case WaitForSignal(signal):
            index = min(attempts, len(_SIGNAL_POLL_DELAYS_SECONDS)) - 1
            delay_seconds = _add_jitter(_SIGNAL_POLL_DELAYS_SECONDS[index])
            reschedule_job(delay_seconds, waits_for=signal, unfinished_since=None)
        case Throttled(reason, after_seconds):
            delay_seconds = _add_jitter(_THROTTLED_BACKOFF_SECONDS, after_seconds)
            reschedule_job(delay_seconds, attempts=attempts - 1, reason=reason)
        case Retry(reason, after_seconds) if attempts <= len(backoff_seconds):
            reschedule_job(_add_jitter(backoff_seconds[attempts - 1], after_seconds), reason=reason)
            uow.log_on_commit(
                "job_retried", "warning", job_id=job.id, attempts=attempts, reason=reason
            )
        case Retry(reason) | DeadLetter(reason):
            dead_lettered_job = uow.update(reschedule_job(0, reason=reason), due_at=None)
            uow.log_on_commit(
                "job_parked", "error", job_id=job.id, attempts=attempts, reason=reason
            )
            job_dead_lettered(uow, dead_lettered_job)
    return None
