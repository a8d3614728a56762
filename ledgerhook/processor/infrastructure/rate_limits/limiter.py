"""A process's side of the rate limits: its calls wait here for permits from the shared buckets."""

import asyncio
import math
import random
import time
from bisect import insort
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import Context, ContextVar
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Self

from ledgerhook.processor.base.errors import UnavailableError
from ledgerhook.processor.base.ids import generate_id
from ledgerhook.processor.base.logs import log
from ledgerhook.processor.infrastructure.db.database import Database
from ledgerhook.processor.infrastructure.rate_limits.bucket import (
    INITIAL_RATE_PER_SECOND,
    Bucket,
    ConfiguredLimits,
    Priority,
)
from ledgerhook.processor.infrastructure.rate_limits.store import StoredBucket, update_bucket

MAX_WAIT_SECONDS = 10
MAX_JOB_WAIT_SECONDS = 3
"""Short, because a job's handler validated its request before the wait."""
_LOOKAHEAD_SECONDS = 0.4
_MIN_POLL_SECONDS, _MAX_POLL_SECONDS = 0.02, 0.25

type PartitionKey = tuple[str, str]
"""The names of a queue and of one of its partitions."""


@dataclass(frozen=True)
class Caller:
    priority: Priority
    partition: PartitionKey | None = None
    """Set if the job's queue repeats a throttled request. Otherwise the limiter repeats it."""


_INTERACTIVE_CALLER = Caller(Priority.INTERACTIVE)
current_caller: ContextVar[Caller] = ContextVar("current_caller", default=_INTERACTIVE_CALLER)


class ThrottledError(Exception):
    """The request was not executed, because of a rate limit."""

    def __init__(self, retry_after_seconds: float, http_status: int | None = None) -> None:
        super().__init__(f"HTTP {http_status}" if http_status else "waiting for the rate limit")
        self.retry_after_seconds = retry_after_seconds
        self.http_status = http_status
        """None if the request was not sent."""


@dataclass
class _Waiter:
    caller: Caller
    deadline: float
    permit: asyncio.Future[float]
    """Resolves to the bucket's time at the grant."""


@dataclass
class _Report:
    """The results of the calls that ended after the last update of the bucket."""

    accepted_count: int = 0
    throttled_calls: list[tuple[float, float]] = field(default_factory=list)
    """The time of the grant and the `Retry-After` of each."""


class _DependencyLimiter:
    """One task updates the bucket for all the calls that are waiting or have ended."""

    def __init__(self, db: Database, key: str) -> None:
        self._db, self._key, self._process_id = db, key, generate_id("proc")
        self._waiters: list[_Waiter] = []
        self._in_flight_count = 0
        self._report: _Report | None = None
        self._wakeup = asyncio.Event()
        self._recent_grant_count, self._last_update_at = 0.0, 0.0
        self.last_seen = StoredBucket(Bucket(), ConfiguredLimits())
        self.task: asyncio.Task[None] | None = None

    def estimate_capacity(self) -> int:
        """Return how many calls of jobs this process can expect to start without a long wait."""
        bucket, limits = self.last_seen
        bucket.advance_time(self._db.clock().timestamp(), limits)
        if bucket.get_pause_seconds(Priority.JOB):
            return 0
        share_count = bucket.count_available_permits(limits) / max(1, len(bucket.usage_by_process))
        return 1 + int(share_count + self._recent_grant_count)

    async def acquire_permit(self, caller: Caller, deadline: float) -> float:
        waiter = _Waiter(caller, deadline, asyncio.get_running_loop().create_future())
        insort(self._waiters, waiter, key=attrgetter("caller.priority"))
        self._schedule_update(is_urgent=True)
        try:
            return await waiter.permit
        except asyncio.CancelledError:
            if not waiter.permit.cancelled() and not waiter.permit.exception():
                self.release_permit()
            raise

    def release_permit(
        self, *, is_accepted: bool = False, throttled_call: tuple[float, float] | None = None
    ) -> None:
        self._in_flight_count -= 1
        self._report = self._report or _Report()
        self._report.accepted_count += is_accepted
        if throttled_call:
            self._report.throttled_calls.append(throttled_call)
        self._schedule_update(is_urgent=bool(throttled_call or self._waiters))

    def _schedule_update(self, *, is_urgent: bool) -> None:
        if is_urgent:
            self._wakeup.set()
        if self.task is None or self.task.done():
            self.task = asyncio.create_task(self._run_updates(), context=Context())

    async def _run_updates(self) -> None:
        while self._waiters or self._report:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._wakeup.wait(), self._get_poll_delay())
            self._wakeup.clear()
            waiters = list(self._waiters)
            try:
                await self._update_bucket(
                    [waiter for waiter in waiters if not waiter.permit.done()]
                )
            except UnavailableError:
                pass  # logged where it was raised; no call starts without a permit
            except Exception:
                log.exception("rate_limiter_failed")
            self._reject_overdue_waiters(waiters)
            self._waiters = [waiter for waiter in self._waiters if not waiter.permit.done()]

    def _get_poll_delay(self) -> float:
        bucket, limits = self.last_seen
        delay_seconds = 0.0
        if self._waiters:
            rate = bucket.get_rate_limit(limits) or INITIAL_RATE_PER_SECOND
            pause_seconds = bucket.get_pause_seconds(self._waiters[0].caller.priority)
            delay_seconds = max((1 - bucket.tokens) / rate, pause_seconds / 2)
        return min(max(delay_seconds, _MIN_POLL_SECONDS), _MAX_POLL_SECONDS) * random.uniform(1, 2)

    async def _update_bucket(self, waiters: list[_Waiter]) -> None:
        report, self._report = self._report or _Report(), None
        priorities = [waiter.caller.priority for waiter in waiters]

        def exchange_permits(bucket: Bucket, limits: ConfiguredLimits) -> int:
            bucket.record_accepted(report.accepted_count, limits)
            for sent_at, retry_after_seconds in report.throttled_calls:
                bucket.record_throttled(sent_at, retry_after_seconds, limits)
            return bucket.grant_permits(self._process_id, self._in_flight_count, priorities, limits)

        self.last_seen, granted_count = await update_bucket(self._db, self._key, exchange_permits)
        now = self.last_seen.bucket.updated_at
        decay = math.exp(-abs(now - self._last_update_at) / _LOOKAHEAD_SECONDS)
        self._recent_grant_count = self._recent_grant_count * decay + granted_count
        self._last_update_at = now
        for waiter in waiters[:granted_count]:
            self._in_flight_count += 1
            if waiter.permit.cancelled():
                self.release_permit()
            else:
                waiter.permit.set_result(now)

    def _reject_overdue_waiters(self, waiters: list[_Waiter]) -> None:
        for waiter in waiters:
            if not waiter.permit.done():
                pause_seconds = self.last_seen.bucket.get_pause_seconds(waiter.caller.priority)
                # A paused job waits in the table, where a newer one can overtake it.
                is_paused_job = pause_seconds and waiter.caller.partition
                if is_paused_job or time.monotonic() + pause_seconds > waiter.deadline:
                    waiter.permit.set_exception(ThrottledError(pause_seconds))


class RateLimiter:
    def __init__(self, db: Database) -> None:
        self._db = db
        self._limiters_by_key: dict[str, _DependencyLimiter] = {}
        self._limiters_by_partition: dict[PartitionKey, _DependencyLimiter] = {}
        self._waiting_counts: Counter[PartitionKey | None] = Counter()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_error: object) -> None:
        """Report the last calls, which would otherwise count against `max_concurrency`."""
        tasks = [limiter.task for limiter in self._limiters_by_key.values() if limiter.task]
        with suppress(TimeoutError):
            await asyncio.wait_for(asyncio.gather(*tasks), 1)

    def get_claim_limit(self, partition: PartitionKey) -> int:
        """Return how many more jobs to claim. The others stay in the table, unsent and unleased."""
        limiter = self._limiters_by_partition.get(partition)
        capacity = limiter.estimate_capacity() if limiter else INITIAL_RATE_PER_SECOND
        return capacity - self._waiting_counts[partition]

    def is_throttled(self, partition: PartitionKey) -> bool:
        limiter = self._limiters_by_partition.get(partition)
        return bool(limiter and limiter.last_seen.bucket.is_throttled(limiter.last_seen.limits))

    async def send_request[T](self, key: str, send_once: Callable[[], Awaitable[T]]) -> T:
        """Call `send_once` under a permit of the bucket `key`. Both can raise `ThrottledError`."""
        caller = current_caller.get()
        if key not in self._limiters_by_key:
            self._limiters_by_key[key] = _DependencyLimiter(self._db, key)
        limiter = self._limiters_by_key[key]
        if caller.partition:
            self._limiters_by_partition[caller.partition] = limiter
        deadline = time.monotonic() + (
            MAX_JOB_WAIT_SECONDS if caller.partition else MAX_WAIT_SECONDS
        )
        while True:
            self._waiting_counts[caller.partition] += 1
            try:
                sent_at = await limiter.acquire_permit(caller, deadline)
            finally:
                self._waiting_counts[caller.partition] -= 1
            try:
                result = await send_once()
            except ThrottledError as error:
                limiter.release_permit(throttled_call=(sent_at, error.retry_after_seconds))
                if caller.partition or time.monotonic() + error.retry_after_seconds > deadline:
                    raise
                await asyncio.sleep(
                    error.retry_after_seconds + random.uniform(0, _MAX_POLL_SECONDS)
                )
            except BaseException:
                limiter.release_permit()
                raise
            else:
                limiter.release_permit(is_accepted=True)
                return result
