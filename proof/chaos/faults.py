"""Fault injection. Each injector returns when its fault ends: True if it affected a target."""

import asyncio
import signal
import time
from contextlib import contextmanager
from functools import partial
from operator import attrgetter

import redis

from ledgerhook.local.postgres import DATABASE
from proof.chaos.proxy import Breakpoint, DisconnectPoint
from tests.fakes.base import Fault

TARGET_TIMEOUT_SECONDS = 20
"""Maximum time that an injector waits for a target."""
LONG_SUSPENSION = "worker suspended past its leases and locks"
LONG_SUSPENSION_SECONDS = 11
FROZEN_WORKER = "worker frozen inside a ledger write"
RATE_LIMIT_PER_SECOND = 2
"""Below the request rate of the workload at its busiest provider."""


async def _wait_until(condition):
    deadline = time.monotonic() + TARGET_TIMEOUT_SECONDS
    while not (is_met := condition()) and time.monotonic() < deadline:
        await asyncio.sleep(0.02)
    return bool(is_met)


def _list_available_processes(processes):
    return [process for process in processes if process.is_ready and not process.is_reserved]


@contextmanager
def _reserve_processes(processes):
    for process in processes:
        process.is_reserved = True
    try:
        yield
    finally:
        for process in processes:
            process.is_reserved = False


class FaultInjector:
    def __init__(self, system, state, recovery_monitor, rng):
        self._system, self._state, self._rng = system, state, rng
        self._recovery_monitor = recovery_monitor

    def build_fault_groups(self):
        """Return injectors by name, in groups. A group is sequential; groups are concurrent."""
        servers, workers = self._system.servers, self._system.workers
        process_faults = {
            "worker killed": partial(self._kill_processes, workers, 1),
            "every running worker killed": partial(self._kill_processes, workers, len(workers)),
            "server killed": partial(self._kill_processes, servers, 1),
            "worker suspended": partial(self._suspend_process, workers),
            "worker suspended at a random byte": self._suspend_worker_at_breakpoint,
            "server suspended": partial(self._suspend_process, servers),
        }
        redis_faults = {
            "Redis flushed": self._flush_redis,
            "Redis restarted": partial(self._crash_datastore, self._system.redis),
            "Redis killed and left down": partial(
                self._crash_datastore, self._system.redis, (3, 6)
            ),
        }
        database_faults = {
            "PostgreSQL crashed": partial(self._crash_datastore, self._system.postgres),
            "PostgreSQL read-only": self._set_read_only,
            "connections closed before COMMIT": partial(
                self._close_connections, DisconnectPoint.BEFORE_COMMIT
            ),
            "connections closed after COMMIT": partial(
                self._close_connections, DisconnectPoint.AFTER_COMMIT
            ),
            "connections closed after storing webhooks": partial(
                self._close_connections, DisconnectPoint.AFTER_WEBHOOK_INSERT
            ),
        }
        provider_faults = {
            "provider executes, then disconnects": partial(
                self._inject_provider_fault, Fault.DROP_RESPONSE
            ),
            "provider executes, then hangs": partial(self._inject_provider_fault, Fault.HANG_AFTER),
            "provider executes, then returns 500": partial(
                self._inject_provider_fault, Fault.ERROR_AFTER
            ),
            "provider executes, then replays its 500": partial(
                self._inject_provider_fault, Fault.ERROR_CACHED
            ),
            "provider hangs": partial(self._inject_provider_fault, Fault.HANG),
            "provider returns 500": partial(self._inject_provider_fault, Fault.ERROR),
            "provider returns 429": partial(self._inject_provider_fault, Fault.RATE_LIMIT),
            # In this group, because a rejection behind a replayed 500 needs an operator's decision.
            "provider balance empty, then funded": self._empty_provider_balances,
        }
        service_faults = {
            "service executes, then returns 500": partial(self._inject_service_fault, "fail"),
            "service executes, then hangs": partial(self._inject_service_fault, "hang"),
        }
        long_suspension_faults = {
            LONG_SUSPENSION: partial(self._suspend_process, workers, LONG_SUSPENSION_SECONDS)
        }
        return [
            process_faults,
            redis_faults,
            database_faults,
            provider_faults,
            {"provider enforces a rate limit": self._enforce_rate_limit},
            service_faults,
            long_suspension_faults,
        ]

    def build_timeout_faults(self):
        """Return injectors by name, for the faults that the product detects only by a timeout."""
        return {
            "connections silently dropped": self._drop_connections,
            FROZEN_WORKER: self._freeze_worker_until_recovery,
        }

    async def _sleep_random_interval(self):
        await asyncio.sleep(self._rng.uniform(0.2, 0.8))

    async def _kill_processes(self, processes, max_count):
        if not await _wait_until(lambda: _list_available_processes(processes)):
            return False
        available_processes = _list_available_processes(processes)
        targets = self._rng.sample(available_processes, min(max_count, len(available_processes)))
        with _reserve_processes(targets):
            for target in targets:
                target.child.kill()
            await self._sleep_random_interval()
            for target in targets:
                target.start_process()
        return True

    async def _suspend_process(self, processes, duration_seconds=None):
        if not await _wait_until(lambda: _list_available_processes(processes)):
            return False
        target = self._rng.choice(_list_available_processes(processes))
        with _reserve_processes([target]):
            target.send_signal(signal.SIGSTOP)
            await asyncio.sleep(duration_seconds or self._rng.uniform(0.3, 1.5))
            target.send_signal(signal.SIGCONT)
        return True

    async def _suspend_worker_at_breakpoint(self):
        return await self._run_at_breakpoint(
            self._sleep_random_interval, is_financial_write_required=False
        )

    async def _freeze_worker_until_recovery(self):
        """Measure the recovery twice: while the worker is frozen, and after it continues."""

        async def wait_for_takeover():
            self._recovery_monitor.record_fault_end(FROZEN_WORKER)
            await self._recovery_monitor.wait_for_recoveries()

        return await self._run_at_breakpoint(wait_for_takeover, is_financial_write_required=True)

    async def _run_at_breakpoint(self, callback, *, is_financial_write_required):
        """Suspend a worker in the middle of a statement until `callback` returns."""
        workers, breakpoints = self._system.workers, self._system.proxy.breakpoints
        if not await _wait_until(lambda: _list_available_processes(workers)):
            return False
        target = self._rng.choice(_list_available_processes(workers))
        breakpoint_ = breakpoints[target.name] = Breakpoint(
            partial(target.send_signal, signal.SIGSTOP), is_financial_write_required
        )
        with _reserve_processes([target]):
            was_triggered = await _wait_until(lambda: breakpoint_.connection)
            del breakpoints[target.name]
            if was_triggered:
                await callback()
                breakpoint_.connection.resume_forwarding()
                target.send_signal(signal.SIGCONT)
        return was_triggered

    async def _flush_redis(self):
        with redis.Redis.from_url(self._system.redis.url, socket_timeout=10) as client:
            for _ in range(20):
                await asyncio.to_thread(client.flushall)
                await asyncio.sleep(0.02)
        return True

    async def _crash_datastore(self, datastore, downtime_range_seconds=(0, 0.3)):
        await asyncio.to_thread(datastore.kill)
        await asyncio.sleep(self._rng.uniform(*downtime_range_seconds))
        await asyncio.to_thread(datastore.start)
        return True

    async def _set_read_only(self):
        """Sessions that start meanwhile stay read-only, like those of a demoted primary."""
        system, setting = self._system, "default_transaction_read_only"
        await system.execute_sql(f"ALTER DATABASE {DATABASE} SET {setting} = on")
        system.proxy.close_connections()
        await asyncio.sleep(self._rng.uniform(0.5, 1.5))
        was_triggered = await _wait_until(lambda: system.proxy.connections)
        await system.execute_sql(f"ALTER DATABASE {DATABASE} RESET {setting}")
        return was_triggered

    async def _drop_connections(self):
        return await _wait_until(self._system.proxy.drop_connections)

    async def _close_connections(self, disconnect_point):
        proxy = self._system.proxy
        initial_count, proxy.disconnect_point = proxy.disconnect_count, disconnect_point
        was_triggered = await _wait_until(lambda: proxy.disconnect_count > initial_count)
        await self._sleep_random_interval()
        proxy.disconnect_point = None
        return was_triggered

    async def _inject_provider_fault(self, fault):
        """Apply `fault` to refunds and charges, and then briefly to every call."""
        fakes = self._state.providers.values()

        def count_triggered_faults():
            return sum(fake.fault_counts[fault] for fake in fakes)

        initial_count = count_triggered_faults()
        for fake in fakes:
            for operation in ("refund", "charge"):
                fake.inject_fault(fault, operation=operation, count=float("inf"))
        was_triggered = await _wait_until(lambda: count_triggered_faults() > initial_count)
        for fake in fakes:
            fake.inject_fault(fault, count=float("inf"))
        await asyncio.sleep(self._rng.uniform(0.1, 0.5))
        for fake in fakes:
            fake.clear_faults()
        return was_triggered

    async def _enforce_rate_limit(self):
        return await self._override_provider_attribute(
            "rate_limit_per_second",
            RATE_LIMIT_PER_SECOND,
            lambda fake: fake.throttled_count - fake.fault_counts[Fault.RATE_LIMIT],
        )

    async def _empty_provider_balances(self):
        return await self._override_provider_attribute(
            "refund_funds_minor", 0, attrgetter("unfunded_count")
        )

    async def _override_provider_attribute(self, name, value, count_rejections):
        """Set `name` to `value` in each fake, until 1 to 2 s after `count_rejections` rises."""
        original_values = {fake: getattr(fake, name) for fake in self._state.providers.values()}
        initial_count = sum(map(count_rejections, original_values))
        for fake in original_values:
            setattr(fake, name, value)
        was_triggered = await _wait_until(
            lambda: sum(map(count_rejections, original_values)) > initial_count
        )
        await asyncio.sleep(self._rng.uniform(1, 2))
        for fake, original_value in original_values.items():
            setattr(fake, name, original_value)
        return was_triggered

    async def _inject_service_fault(self, failure_mode):
        service = self._state.service
        initial_count, service.failure_mode = service.failure_counts[failure_mode], failure_mode
        was_triggered = await _wait_until(
            lambda: service.failure_counts[failure_mode] > initial_count
        )
        await asyncio.sleep(0.2)
        service.failure_mode = None
        return was_triggered


def build_schedule(fault_groups, count, rng):
    """Return at least `count` fault names, in shuffled rounds. `LONG_SUSPENSION` occurs once."""
    fault_names = [
        name for fault_group in fault_groups for name in fault_group if name != LONG_SUSPENSION
    ]
    scheduled_names = [LONG_SUSPENSION]
    while len(scheduled_names) < max(count, len(fault_names) + 1):
        scheduled_names += rng.sample(fault_names, len(fault_names))
    return scheduled_names[: max(count, len(fault_names) + 1)]
