"""A worker process: a Dramatiq worker, and the timers that its actors depend on."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress

import dramatiq

from ledgerhook.processor.base.errors import SetupError, UnavailableError
from ledgerhook.processor.base.logs import log
from ledgerhook.processor.infrastructure.maintenance_tasks import schedule_maintenance_tasks
from ledgerhook.processor.infrastructure.queues.queue import LEASE_SECONDS, QUEUES
from ledgerhook.processor.infrastructure.services import Services
from ledgerhook.processor.operations.installation.heartbeat import (
    HEARTBEAT_INTERVAL_SECONDS,
    Heartbeat,
)
from ledgerhook.workers.broker import JobBroker
from ledgerhook.workers.job_actors import JobActors

_POLL_INTERVAL_SECONDS = 0.5
_SCHEDULE_INTERVAL_SECONDS = 30
"""Scheduling repeats because a 0.1.0 worker deletes the job of a task that it does not know."""
_SHUTDOWN_GRACE_SECONDS = 25
"""Above `CALL_TIMEOUT_SECONDS`, and below the 30 seconds that the manual allows for a shutdown."""


def select_queues(requested: Sequence[str], excluded: Sequence[str] = ()) -> list[str]:
    """Return the `requested` queues, or all queues if it is empty, minus the `excluded` ones."""
    if unknown_names := {*requested, *excluded} - QUEUES.keys():
        raise SetupError(
            f"no queue is named {min(unknown_names)!r}; there are {', '.join(sorted(QUEUES))}"
        )
    if queue_names := sorted(set(requested or QUEUES) - set(excluded)):
        return queue_names
    raise SetupError(f"--except-queues {','.join(excluded)} excludes every selected queue")


@asynccontextmanager
async def run_worker(
    services: Services, queues: Sequence[str] = (), threads: int = 4
) -> AsyncIterator[None]:
    """Consume `queues` (all if empty) until the block exits, then finish in-flight work."""
    names = select_queues(queues)
    broker = JobBroker(services.settings)
    actors = JobActors(broker)
    worker = dramatiq.Worker(broker, queues=set(names), worker_threads=threads, worker_timeout=500)
    async with AsyncExitStack() as stack:
        await stack.enter_async_context(serve_actors(services, names, actors, worker))
        worker.start()
        try:
            yield
        finally:
            await asyncio.gather(stack.aclose(), asyncio.to_thread(worker.stop))


@asynccontextmanager
async def serve_actors(
    services: Services, queues: list[str], actors: JobActors, worker: dramatiq.Worker
) -> AsyncIterator[None]:
    """Give `actors` their runner and timers until the block exits, then drain calls in flight."""
    runner = actors.create_runner(services, queues, worker)
    heartbeat = Heartbeat(services.db, queues, runner.list_current_work)
    timers = [
        asyncio.create_task(
            _run_periodically(
                _SCHEDULE_INTERVAL_SECONDS, lambda: schedule_maintenance_tasks(services.db)
            )
        ),
        asyncio.create_task(
            _run_periodically(HEARTBEAT_INTERVAL_SECONDS, heartbeat.send_heartbeat)
        ),
        asyncio.create_task(_run_periodically(_POLL_INTERVAL_SECONDS, runner.poll_due_jobs)),
        asyncio.create_task(_run_periodically(LEASE_SECONDS / 4, runner.renew_leases)),
    ]
    try:
        yield
    finally:
        await runner.stop(_SHUTDOWN_GRACE_SECONDS)
        for timer in timers:
            timer.cancel()
        with suppress(UnavailableError, TimeoutError):
            await asyncio.wait_for(heartbeat.stop(), 1)


async def _run_periodically(
    interval_seconds: float, action: Callable[[], Awaitable[object]]
) -> None:
    while True:
        try:
            await action()
        except UnavailableError:
            pass  # logged where it was raised
        except Exception:
            log.exception("timer_failed")
        await asyncio.sleep(interval_seconds)
