"""Measures the recovery time after each fault ends.

Recovery is complete when a purchase started after the fault has been paid, settled and delivered to
the merchant service, and every job that was then due or leased has finished or been retried. Time
lost to overlapping or later faults is not subtracted.
"""

import asyncio
import time
from dataclasses import dataclass

import asyncpg

from proof.chaos.http_client import RETRY_TIMEOUT_SECONDS, CheckFailure

IN_FLIGHT_JOBS_SQL = """
SELECT id, attempts, lease FROM jobs
WHERE lease IS NOT NULL OR due_at <= now() + interval '0.1 s'
"""


@dataclass
class _PendingRecovery:
    fault_name: str
    ended_at: float
    remaining_jobs: set | None = None
    blocked_by: str = "nothing"


class RecoveryMonitor:
    def __init__(self, system, state):
        self._system, self._state = system, state
        self._pending_recoveries = []
        self._last_ended_at = 0.0
        self.recovery_times = []
        """Tuples of fault name, recovery time in seconds, and the last operation to recover."""

    def record_fault_end(self, fault_name):
        self._last_ended_at = time.monotonic()
        self._pending_recoveries.append(_PendingRecovery(fault_name, self._last_ended_at))

    @property
    def is_purchase_needed(self):
        return self._state.latest_completed_purchase_started_at < self._last_ended_at

    async def wait_for_recoveries(self):
        try:
            async with asyncio.timeout(RETRY_TIMEOUT_SECONDS):
                while self._pending_recoveries:
                    await asyncio.sleep(0.1)
        except TimeoutError:
            recovery = self._pending_recoveries[0]
            raise CheckFailure(
                f"no recovery within {RETRY_TIMEOUT_SECONDS} s after: {recovery.fault_name}. "
                f"Blocked by {recovery.blocked_by}."
            ) from None

    async def monitor_recoveries(self):
        while True:
            try:
                async with self._system.open_connection() as connection:
                    await self._poll_jobs(connection)
            except OSError, asyncpg.PostgresError, asyncpg.InterfaceError:
                await asyncio.sleep(0.1)

    async def _poll_jobs(self, connection):
        while True:
            await asyncio.sleep(0.2)
            if pending_recoveries := list(self._pending_recoveries):
                in_flight_jobs = {tuple(job) for job in await connection.fetch(IN_FLIGHT_JOBS_SQL)}
                for recovery in pending_recoveries:
                    self._update_recovery(recovery, in_flight_jobs)

    def _update_recovery(self, recovery, in_flight_jobs):
        recovery.remaining_jobs = (
            in_flight_jobs
            if recovery.remaining_jobs is None
            else recovery.remaining_jobs & in_flight_jobs
        )
        if recovery.remaining_jobs:
            job_id, _, lease = next(iter(recovery.remaining_jobs))
            recovery.blocked_by = f"the {'leased' if lease else 'due'} job {job_id}"
        elif self._state.latest_completed_purchase_started_at < recovery.ended_at:
            recovery.blocked_by = "a new purchase"
        else:
            self._pending_recoveries.remove(recovery)
            self.recovery_times.append(
                (recovery.fault_name, time.monotonic() - recovery.ended_at, recovery.blocked_by)
            )
