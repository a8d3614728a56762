"""The token bucket that all processes share for one dependency. No I/O and no clock.

Until the dependency throttles a request, each accepted request adds two tokens, so the volume
doubles per round trip, as in TCP's slow start. After that, tokens accrue at a learned rate, which
each throttling episode lowers and which rises again with time. Times are Unix timestamps.
"""

import math
import random
from dataclasses import dataclass
from enum import IntEnum

import msgspec

INITIAL_RATE_PER_SECOND = 16
"""The refill rate, and the capacity, of a bucket that has no limit."""
_MIN_RATE_PER_SECOND = 0.2
_BURST_SECONDS = 0.08
_LEARNED_RATE_LIFETIME_SECONDS = 60
_RATE_DOUBLING_SECONDS = 40
_UNCONVERGED_DOUBLING_SECONDS = 3
"""A halved rate still exceeds the measured limit. If it is not throttled, that limit has ended."""
_MIN_PAUSE_SECONDS, _MAX_PAUSE_SECONDS = 1, 30
_MAX_SHARED_RETRY_AFTER_SECONDS = 600
_MAX_INTERACTIVE_PAUSE_SECONDS = 2
"""A limit can apply to one operation only, so a long pause for refunds must not fail checkouts."""
_WAITING_LIFETIME_SECONDS = 1
_IN_FLIGHT_LIFETIME_SECONDS = 25
"""Longer than a call's timeout. After it, the calls of a dead process no longer count."""


class Priority(IntEnum):
    """A lower value is served first."""

    INTERACTIVE = 0
    JOB = 1
    BACKLOG = 2
    BULK = 3


@dataclass(frozen=True)
class ConfiguredLimits:
    rate_limit_per_second: float | None = None
    max_concurrency: int | None = None


class ProcessUsage(msgspec.Struct, frozen=True):
    in_flight_count: int
    waiting_priority: Priority | None
    reported_at: float


class Bucket(msgspec.Struct):
    updated_at: float = 0
    tokens: float = 0
    accepted_per_second: float = 0
    """An exponential moving average over one second."""
    learned_rate: float | None = None
    doubling_seconds: float = _RATE_DOUBLING_SECONDS
    throttled_at: float = 0
    """The start of the last throttling episode."""
    paused_until: float = 0
    pause_seconds: float = 0
    accepted_count: int = 0
    """The requests accepted since `throttled_at`."""
    usage_by_process: dict[str, ProcessUsage] = {}

    def get_rate_limit(self, limits: ConfiguredLimits) -> float | None:
        """Return the lower of the learned and the configured rate, or None if there is neither."""
        rates = []
        if self.learned_rate:
            elapsed_seconds = max(0, self.updated_at - self.paused_until)
            rates.append(self.learned_rate * (1 + (elapsed_seconds / self.doubling_seconds) ** 4))
        if limits.rate_limit_per_second:
            # Leaves room for a burst, so that no interval of one second exceeds the limit.
            rates.append(limits.rate_limit_per_second / (1 + _BURST_SECONDS))
        return min(rates, default=None)

    def is_throttled(self, limits: ConfiguredLimits) -> bool:
        """Return whether a learned limit applies, or calls are waiting for a configured one."""
        is_waiting = self._get_top_waiting_priority() is not None
        return bool(self.learned_rate) or (is_waiting and limits != ConfiguredLimits())

    def get_pause_seconds(self, priority: Priority) -> float:
        paused_until = self.paused_until
        if priority is Priority.INTERACTIVE:
            paused_until = min(paused_until, self.throttled_at + _MAX_INTERACTIVE_PAUSE_SECONDS)
        return max(0, paused_until - self.updated_at)

    def advance_time(self, now: float, limits: ConfiguredLimits) -> None:
        # The clock of another host can be ahead, and no interval may add tokens twice.
        elapsed_seconds = max(0, now - self.updated_at)
        self.updated_at += elapsed_seconds
        decay = math.exp(-elapsed_seconds)
        self.accepted_per_second *= decay
        if self.updated_at > self.paused_until + _LEARNED_RATE_LIFETIME_SECONDS:
            self.learned_rate = None
        if rate := self.get_rate_limit(limits):
            self.tokens = min(self.tokens + rate * elapsed_seconds, 1 + rate * _BURST_SECONDS)
        else:
            refilled_tokens = self.tokens + INITIAL_RATE_PER_SECOND * elapsed_seconds
            self.tokens = max(min(refilled_tokens, INITIAL_RATE_PER_SECOND), self.tokens * decay)
        self.usage_by_process = {
            process_id: usage
            for process_id, usage in self.usage_by_process.items()
            if self.updated_at < usage.reported_at + _IN_FLIGHT_LIFETIME_SECONDS
        }

    def record_accepted(self, count: int, limits: ConfiguredLimits) -> None:
        self.accepted_count += count
        self.accepted_per_second += count
        if self.get_rate_limit(limits) is None:
            self.tokens += 2 * count

    def record_throttled(
        self, sent_at: float, retry_after_seconds: float, limits: ConfiguredLimits
    ) -> None:
        """Pause, and lower the rate unless the request was sent before the last reduction."""
        now = self.updated_at
        if sent_at > self.throttled_at:
            is_outage = self.learned_rate and not self.accepted_count
            if not is_outage:  # which says nothing about the rate
                min_rate = (self.get_rate_limit(limits) or 0) / 2
                estimate = self._estimate_rate(limits)
                self.learned_rate = max(estimate, min_rate, _MIN_RATE_PER_SECOND)
                self.doubling_seconds = (
                    _UNCONVERGED_DOUBLING_SECONDS if estimate < min_rate else _RATE_DOUBLING_SECONDS
                )
            self.pause_seconds = (
                min(2 * self.pause_seconds, _MAX_PAUSE_SECONDS) if is_outage else _MIN_PAUSE_SECONDS
            )
            self.paused_until = max(
                self.paused_until, now + self.pause_seconds * random.uniform(0.75, 1)
            )
            self.throttled_at, self.accepted_count, self.tokens = now, 0, 0
        self.paused_until = max(
            self.paused_until, now + min(retry_after_seconds, _MAX_SHARED_RETRY_AFTER_SECONDS)
        )

    def _estimate_rate(self, limits: ConfiguredLimits) -> float:
        rate = self.get_rate_limit(limits)
        if rate is None:
            # Too high rather than too low: the next episode then measures the limit.
            return max(1.5 * self.accepted_per_second, 2 * INITIAL_RATE_PER_SECOND)
        # The dependency's quota was used up at both ends of this interval.
        lower_bound = self.accepted_count / max(1, self.updated_at - self.throttled_at)
        upper_bound = 0.98 * (min(rate, self.accepted_count) if self.learned_rate else rate)
        return min(upper_bound, max(lower_bound, 0.95 * upper_bound))

    def count_available_permits(self, limits: ConfiguredLimits) -> int:
        if limits.max_concurrency is None:
            return int(self.tokens)
        in_flight_count = sum(usage.in_flight_count for usage in self.usage_by_process.values())
        return max(0, min(int(self.tokens), limits.max_concurrency - in_flight_count))

    def grant_permits(
        self,
        process_id: str,
        in_flight_count: int,
        priorities: list[Priority],
        limits: ConfiguredLimits,
    ) -> int:
        """Return how many of a process's waiting calls, whose `priorities` ascend, may start."""
        self.usage_by_process[process_id] = ProcessUsage(in_flight_count, None, self.updated_at)
        other_priority, granted_count = self._get_top_waiting_priority(), 0
        for priority in priorities[: self.count_available_permits(limits)]:
            is_outranked = other_priority is not None and other_priority < priority
            if is_outranked or self.get_pause_seconds(priority):
                break
            granted_count += 1
        self.tokens -= granted_count
        waiting_priority = priorities[granted_count] if priorities[granted_count:] else None
        self.usage_by_process[process_id] = ProcessUsage(
            in_flight_count + granted_count, waiting_priority, self.updated_at
        )
        return granted_count

    def _get_top_waiting_priority(self) -> Priority | None:
        return min(
            (
                usage.waiting_priority
                for usage in self.usage_by_process.values()
                if usage.waiting_priority is not None
                and self.updated_at < usage.reported_at + _WAITING_LIFETIME_SECONDS
            ),
            default=None,
        )
