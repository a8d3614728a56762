"""Prevents a job's HTTP requests from starting after its lease has expired."""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import datetime

import aiohttp


class LeaseExpired(BaseException):
    """Another worker may have the job. Not an `Exception`, so that no call records an outcome."""


@dataclass
class Lease:
    clock: Callable[[], datetime]
    expires_at: datetime

    @property
    def is_expired(self) -> bool:
        return self.expires_at <= self.clock()


current_lease: ContextVar[Lease | None] = ContextVar("current_lease", default=None)


def create_lease_trace_config() -> aiohttp.TraceConfig:
    """Check `current_lease` after connecting, immediately before a request's first byte is sent."""

    async def require_valid_lease(*_arguments: object) -> None:
        if (lease := current_lease.get()) and lease.is_expired:
            raise LeaseExpired

    trace_config = aiohttp.TraceConfig()
    trace_config.on_request_headers_sent.append(require_valid_lease)
    return trace_config
