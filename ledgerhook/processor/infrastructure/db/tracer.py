"""The interface of `operations/tracing/`. While tracing is off, `Database.tracer` is None."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

import aiohttp

from ledgerhook.processor.infrastructure.db.pool import Connection
from ledgerhook.processor.infrastructure.db.unit_of_work import Command


class BatchTrace(Protocol):
    async def start_spans(
        self, conn: Connection, jobs: Sequence[Any], commands: Sequence[Command[Any]]
    ) -> list[Command[Any]]:
        """Start a span for each of `jobs`, and return their `commands`, traced."""

    def end_spans(self, results: Sequence[Any]) -> list[Any]:
        """Return `results`, in which each leased job has its span, and end the other spans."""


class Tracer(Protocol):
    def trace_request(
        self, method: str, route: str, parent_headers: Mapping[str, str]
    ) -> AbstractContextManager[Callable[[int], None]]:
        """Make a server span current, and yield the function that records its HTTP status."""

    def trace_command[T](self, command: Command[T]) -> Command[T]:
        """Return `command`, with the current span as the parent of its jobs and events."""

    async def save_job_parent(self, job_id: str) -> None:
        """Make the current span the parent of a job that a SQL statement is about to insert."""

    def create_batch_trace(self) -> BatchTrace: ...

    async def trace_call(
        self, request: aiohttp.ClientRequest, send_request: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        """The HTTP client's middleware."""
