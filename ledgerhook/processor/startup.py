"""Opens the services of a server, a worker or a CLI command, and checks the installation."""

import gc
import resource
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial

import aiohttp
import uvloop

from ledgerhook.processor.base.encryption import Cipher
from ledgerhook.processor.base.logs import configure_logs
from ledgerhook.processor.base.settings import Settings, decode_keys, read_settings
from ledgerhook.processor.infrastructure.db.database import Database
from ledgerhook.processor.infrastructure.db.errors import translate_setup_errors
from ledgerhook.processor.infrastructure.db.migrations import require_current_schema
from ledgerhook.processor.infrastructure.db.pool import open_pool
from ledgerhook.processor.infrastructure.http import (
    HEADER_LIMITS,
    HttpClient,
    create_filtered_socket,
)
from ledgerhook.processor.infrastructure.metrics import measure_call_duration
from ledgerhook.processor.infrastructure.notifier import JobNotifier
from ledgerhook.processor.infrastructure.queues.jobs import notify_due_jobs
from ledgerhook.processor.infrastructure.queues.leases import create_lease_trace_config
from ledgerhook.processor.infrastructure.rate_limits.limiter import RateLimiter
from ledgerhook.processor.infrastructure.services import CALL_TIMEOUT_SECONDS, Services
from ledgerhook.processor.ledger.stored_currencies import load_currencies
from ledgerhook.processor.operations.installation.key_rotation import require_known_keys
from ledgerhook.processor.operations.tracing.setup import enable_tracing
from ledgerhook.processor.wiring import AFTER_WRITE, register_features

_OPEN_FILE_LIMIT = 65_536


@asynccontextmanager
async def open_services(settings: Settings) -> AsyncIterator[Services]:
    register_features()
    cipher = Cipher(decode_keys(settings.encryption_keys))
    async with (
        open_pool(settings) as pool,
        enable_tracing(db := Database(pool, settings, cipher)),
        JobNotifier(settings) as notifier,
        aiohttp.ClientSession(
            # Each queue limits its own calls per partition. With a shared limit, one unresponsive
            # provider could exhaust the connection pool.
            connector=aiohttp.TCPConnector(limit=0, socket_factory=create_filtered_socket),
            timeout=aiohttp.ClientTimeout(total=CALL_TIMEOUT_SECONDS),
            cookie_jar=aiohttp.DummyCookieJar(),
            middlewares=[measure_call_duration, *([db.tracer.trace_call] if db.tracer else [])],
            **HEADER_LIMITS,
            trace_configs=[create_lease_trace_config()],
        ) as session,
    ):
        db.after_write += AFTER_WRITE
        db.on_commit.append(partial(notify_due_jobs, notifier))
        async with RateLimiter(db) as limiter:
            yield Services(settings, db, HttpClient(session, limiter), notifier)


@asynccontextmanager
async def open_checked_services(settings: Settings) -> AsyncIterator[Services]:
    async with open_services(settings) as services:
        with translate_setup_errors():
            await require_current_schema(services.db)
            await require_known_keys(services.db)
            await load_currencies(services.db)
        yield services


def run_with_services[T](callback: Callable[[Services], Awaitable[T]]) -> T:
    """Run `callback` with the services of the installation configured in the environment."""

    async def run_callback() -> T:
        settings = read_settings()
        configure_logs(settings.log_level)
        async with open_checked_services(settings) as services:
            # A batch allocates many short-lived objects, which would trigger frequent collections.
            gc.freeze()
            gc.set_threshold(100_000)
            return await callback(services)

    return uvloop.run(run_callback())


def raise_open_file_limit() -> None:
    """Raise `RLIMIT_NOFILE`: the usual soft limit of 1,024 is below `max_connections`."""
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    target_limit = (
        _OPEN_FILE_LIMIT
        if hard_limit == resource.RLIM_INFINITY
        else min(hard_limit, _OPEN_FILE_LIMIT)
    )
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft_limit, target_limit), hard_limit))
