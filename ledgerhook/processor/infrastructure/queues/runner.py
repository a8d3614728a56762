"""What an actor does with a partition: runs its batches, and tracks the calls that they start."""

import asyncio
import time
from collections.abc import Callable, Coroutine, Iterable
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any

from ledgerhook.processor.base.errors import UnavailableError
from ledgerhook.processor.base.logs import log
from ledgerhook.processor.infrastructure.db.batcher import MAX_BATCH_SIZE
from ledgerhook.processor.infrastructure.queues.attempts import (
    LOCK_CONFLICT_DELAY_SECONDS,
    MIN_DUE_AT,
    LeasedJob,
    attempt_batch,
    execute_external_call,
)
from ledgerhook.processor.infrastructure.queues.queue import LEASE_SECONDS, QUEUES, Queue
from ledgerhook.processor.infrastructure.rate_limits.limiter import RateLimiter
from ledgerhook.processor.infrastructure.services import Services
from ledgerhook.sql import load_queries

_MAX_BATCHES_PER_PARTITION = 3
"""With a backlog, one batch executes in Python while the others load and write in PostgreSQL."""
_CONTENTION_COOLDOWN_SECONDS = 2
"""How long a partition runs one batch at a time after most of a batch had lock conflicts."""
_TIME_SLICE_SECONDS = 1
"""After this time, a backlog continues under a new message, so that middleware sees progress."""


@dataclass
class _Partition:
    queue: Queue
    name: str
    limiter: RateLimiter
    batch_count: int = 0
    reserved_capacity: int = 0
    is_notified: bool = False
    """Whether jobs can be due that no claim has seen."""
    has_backlog: bool = False
    due_from: datetime = MIN_DUE_AT
    """The lower bound on `due_at` for the next claim. Deleted jobs stay in the index until vacuum,
    and skipping them keeps claims fast. `poll_due_jobs` resets it to the earliest due job.
    """
    in_flight_calls: dict[str, LeasedJob] = field(default_factory=dict)
    cooldown_deadline: float = 0
    unreported_error: Exception | None = None
    """An unexpected error of a job, which `drain_partition` has yet to raise."""

    @property
    def max_batch_count(self) -> int:
        return (
            _MAX_BATCHES_PER_PARTITION
            if self.has_backlog and self.cooldown_deadline < time.monotonic()
            else 1
        )

    @property
    def claim_limit(self) -> int:
        """The maximum number of jobs that the next batch claims. Every bound belongs here."""
        max_call_count = self.queue.calls_per_partition
        if max_call_count is None:
            return MAX_BATCH_SIZE
        free_count = max_call_count - len(self.in_flight_calls)
        if self.queue.dependency_type:
            free_count = min(free_count, self.limiter.get_claim_limit((self.queue.name, self.name)))
        return max(0, min(MAX_BATCH_SIZE, free_count - self.reserved_capacity))


class JobRunner:
    """Starts no batch itself: `send_message(queue, partition)` leads to `drain_partition`."""

    def __init__(
        self, services: Services, queues: Iterable[str], send_message: Callable[[str, str], None]
    ) -> None:
        self._services = services
        self._queues = list(queues)
        self._send_message = send_message
        self._partitions: dict[tuple[str, str], _Partition] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._is_stopping = False

    async def drain_partition(
        self, queue: str, partition_name: str, should_yield: Callable[[], bool] = lambda: False
    ) -> None:
        """Run a batch, and more while jobs are due and `should_yield` returns false.

        External calls outlive this call, so a slow one holds neither its batch nor a thread.
        Raise a job's unexpected error after its retry is committed.
        """
        partition = self._get_partition(queue, partition_name)
        partition.is_notified = True
        if self._can_start_batch(partition):
            await self._start_task(self._run_batches(partition, should_yield))
        if error := partition.unreported_error:
            partition.unreported_error = None
            raise error

    async def poll_due_jobs(self) -> int:
        """Wake each partition with due jobs, notified or not, and return the partition count."""
        db = self._services.db
        async with db.open_transaction("begin_lookup") as conn:
            due_partitions = await conn.fetch(
                load_queries("jobs")["list_due_partitions"], self._queues, db.clock()
            )
        for queue, name, due_at in due_partitions:
            partition = self._get_partition(queue, name)
            partition.due_from = min(partition.due_from, due_at)
            self._wake_partition(partition)
        return len(due_partitions)

    async def renew_leases(self) -> None:
        calls = {
            lease_id: leased_job
            for partition in self._partitions.values()
            for lease_id, leased_job in partition.in_flight_calls.items()
        }
        if not calls:
            return
        db, sql = self._services.db, load_queries("jobs")["renew_leases"]
        now, job_ids = db.clock(), [leased_job.job.id for leased_job in calls.values()]
        expires_at = now + timedelta(seconds=LEASE_SECONDS)
        for (lease_id,) in await db.run_transaction(
            lambda conn: conn.fetch(sql, job_ids, list(calls), expires_at)
        ):
            # After an expiry the call may record its result, but start no request: the decision to
            # send one can be outdated, such as by the expiry of its idempotency key.
            if now < (lease := calls[lease_id].lease).expires_at:
                lease.expires_at = expires_at

    def list_current_work(self) -> list[dict[str, str | int]]:
        return [
            {"queue": queue, "partition": name, "batches": partition.batch_count, "calls": calls}
            for (queue, name), partition in sorted(self._partitions.items())
            if (calls := len(partition.in_flight_calls)) or partition.batch_count
        ]

    async def wait_until_idle(self) -> None:
        """Wait until no batch and no call is running."""
        while self._tasks:
            await asyncio.wait(self._tasks)

    async def stop(self, grace_seconds: float) -> None:
        """Stop claiming jobs. A cancelled call is retried when its lease expires."""
        self._is_stopping = True
        try:
            await asyncio.wait_for(self.wait_until_idle(), grace_seconds)
        except TimeoutError:
            for task in self._tasks:
                task.cancel()
            await self.wait_until_idle()

    def _get_partition(self, queue: str, name: str) -> _Partition:
        if (queue, name) not in self._partitions:
            self._partitions[queue, name] = _Partition(
                QUEUES[queue], name, self._services.http.limiter
            )
        return self._partitions[queue, name]

    def _start_task(self, coroutine: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(coroutine)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    def _can_start_batch(self, partition: _Partition) -> bool:
        return (
            partition.batch_count < partition.max_batch_count
            and partition.claim_limit > 0
            and not self._is_stopping
        )

    def _wake_partition(self, partition: _Partition) -> None:
        partition.is_notified = True
        if self._can_start_batch(partition):
            self._send_message(partition.queue.name, partition.name)

    async def _run_batches(self, partition: _Partition, should_yield: Callable[[], bool]) -> None:
        deadline = time.monotonic() + _TIME_SLICE_SECONDS
        while partition.is_notified and self._can_start_batch(partition):
            partition.is_notified = False
            partition.batch_count += 1
            try:
                await self._run_batch(partition, partition.claim_limit)
            except Exception as error:
                if not isinstance(error, UnavailableError):  # logged where it was raised
                    log.exception("worker_task_failed")
                raise
            finally:
                partition.batch_count -= 1
            if should_yield() or deadline < time.monotonic():
                break
        if partition.is_notified:
            self._wake_partition(partition)

    async def _run_batch(self, partition: _Partition, limit: int) -> None:
        due_from = partition.due_from
        partition.reserved_capacity += limit
        try:
            batch = await attempt_batch(
                self._services.db,
                partition.queue,
                partition.name,
                limit,
                due_from,
                is_throttled=partition.limiter.is_throttled((partition.queue.name, partition.name)),
            )
        finally:
            partition.reserved_capacity -= limit
        for leased_job in batch.leased_jobs:
            partition.in_flight_calls[leased_job.job.lease or ""] = leased_job
            self._start_task(self._execute_call(partition, leased_job))
        if batch.claimed_jobs and partition.due_from == due_from:
            # Subtract a margin, because jobs do not commit in the order of their due times.
            partition.due_from = (batch.claimed_jobs[0].due_at or due_from) - timedelta(
                seconds=0.25
            )
        partition.unreported_error = partition.unreported_error or batch.unexpected_error
        partition.has_backlog = len(batch.claimed_jobs) == limit
        if batch.lock_conflict_count > len(batch.claimed_jobs) / 2:
            partition.cooldown_deadline = time.monotonic() + _CONTENTION_COOLDOWN_SECONDS
        if partition.has_backlog:
            self._wake_partition(partition)
        elif batch.lock_conflict_count:
            self._start_task(self._wake_after_lock_conflict(partition))

    async def _wake_after_lock_conflict(self, partition: _Partition) -> None:
        await asyncio.sleep(1.2 * LOCK_CONFLICT_DELAY_SECONDS)
        self._wake_partition(partition)

    async def _execute_call(self, partition: _Partition, leased_job: LeasedJob) -> None:
        try:
            with leased_job.trace:
                await execute_external_call(self._services, leased_job)
        except UnavailableError:
            pass  # logged where it was raised; the job is due again when its lease expires
        except Exception as error:
            partition.unreported_error = error
            self._send_message(partition.queue.name, partition.name)
        finally:
            del partition.in_flight_calls[leased_job.job.lease or ""]
            if partition.is_notified:
                self._wake_partition(partition)
