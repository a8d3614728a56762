"""The shared token bucket, on a simulated clock."""

import random
from collections import deque

import pytest

from ledgerhook.processor.infrastructure.rate_limits.bucket import (
    Bucket,
    ConfiguredLimits,
    Priority,
)

NO_LIMITS = ConfiguredLimits()
START_TIME, STEP_SECONDS, LATENCY_SECONDS = 1000, 0.04, 0.2


class SimulatedProvider:
    """Accepts `limit` requests in any interval of one second."""

    def __init__(self, limit):
        self.limit, self.accepted_times = limit, deque()
        self.accepted_count = self.throttled_count = 0

    def accept_request(self, now):
        while self.accepted_times and self.accepted_times[0] <= now - 1:
            self.accepted_times.popleft()
        if len(self.accepted_times) >= self.limit:
            self.throttled_count += 1
            return False
        self.accepted_times.append(now)
        self.accepted_count += 1
        return True


def simulate_backlog(provider, duration_seconds, process_count=4, retry_after=0, limits=NO_LIMITS):
    random.seed(0)
    bucket, calls = Bucket(), deque()
    for step in range(int(duration_seconds / STEP_SECONDS)):
        now = START_TIME + step * STEP_SECONDS
        bucket.advance_time(now, limits)
        while calls and calls[0][0] + LATENCY_SECONDS <= now:
            sent_at, is_accepted = calls.popleft()
            if is_accepted:
                bucket.record_accepted(1, limits)
            else:
                bucket.record_throttled(sent_at, retry_after, limits)
        for index in range(process_count):
            granted_count = bucket.grant_permits(str(index), 0, [Priority.BULK] * 64, limits)
            calls.extend((now, provider.accept_request(now)) for _ in range(granted_count))


def build_bucket(limits=NO_LIMITS):
    bucket = Bucket()
    bucket.advance_time(START_TIME, limits)
    return bucket


@pytest.mark.parametrize(("process_count", "retry_after"), [(1, 1), (4, 0), (16, 1)])
def test_rate_converges_to_the_limit_for_any_process_count(process_count, retry_after):
    provider = SimulatedProvider(25)
    simulate_backlog(provider, 95, process_count, retry_after)
    assert provider.accepted_count >= 2000
    assert provider.throttled_count < 0.05 * provider.accepted_count


def test_rate_recovers_soon_after_a_brief_low_limit():
    class BrieflyLimitedProvider(SimulatedProvider):
        def accept_request(self, now):
            self.limit = 2 if now < START_TIME + 3 else 10**6
            return super().accept_request(now)

    provider = BrieflyLimitedProvider(2)
    simulate_backlog(provider, 13)
    assert len(provider.accepted_times) > 100


def test_rate_converges_to_a_limit_far_below_the_initial_rate():
    provider = SimulatedProvider(4)
    simulate_backlog(provider, 300)
    assert provider.accepted_count > 0.8 * 4 * 300
    assert provider.throttled_count < 0.1 * provider.accepted_count


def test_rate_exceeds_1000_per_second_within_two_seconds_without_a_limit():
    provider = SimulatedProvider(10**6)
    simulate_backlog(provider, 2)
    assert len(provider.accepted_times) > 1000


def test_configured_rate_is_exceeded_in_no_interval_of_one_second():
    provider = SimulatedProvider(25)
    simulate_backlog(provider, 20, limits=ConfiguredLimits(rate_limit_per_second=25))
    assert provider.throttled_count == 0
    assert provider.accepted_count > 450


def test_provider_that_throttles_everything_gets_exponential_backoff():
    provider = SimulatedProvider(0)
    simulate_backlog(provider, 120)
    assert provider.throttled_count < 120


def test_process_gets_no_permit_while_another_waits_with_a_higher_priority():
    limits = ConfiguredLimits(rate_limit_per_second=10)
    bucket = build_bucket(limits)
    assert bucket.grant_permits("server", 0, [Priority.INTERACTIVE] * 2, limits) == 1
    bucket.advance_time(START_TIME + 0.5, limits)
    assert bucket.grant_permits("worker", 0, [Priority.JOB], limits) == 0
    assert bucket.grant_permits("server", 1, [Priority.INTERACTIVE], limits) == 1


def test_long_retry_after_pauses_jobs_but_not_checkouts():
    bucket = build_bucket()
    bucket.record_throttled(START_TIME, 60, NO_LIMITS)
    bucket.advance_time(START_TIME + 3, NO_LIMITS)
    assert bucket.grant_permits("a", 0, [Priority.INTERACTIVE, Priority.JOB], NO_LIMITS) == 1


def test_calls_of_a_dead_process_stop_counting_against_max_concurrency():
    limits = ConfiguredLimits(max_concurrency=3)
    bucket = build_bucket(limits)
    assert bucket.grant_permits("dead", 0, [Priority.JOB] * 2, limits) == 2
    assert bucket.grant_permits("live", 0, [Priority.JOB] * 5, limits) == 1
    bucket.advance_time(START_TIME + 30, limits)
    assert bucket.grant_permits("live", 1, [Priority.JOB] * 5, limits) == 2
