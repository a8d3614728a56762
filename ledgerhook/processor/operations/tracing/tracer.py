"""The spans of requests and outgoing calls. They have no path, query, header or body."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from importlib.metadata import version

import aiohttp
from opentelemetry.context import Context
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter
from opentelemetry.trace import Span, SpanKind, StatusCode, set_span_in_context

from ledgerhook.processor.infrastructure.db.database import Database
from ledgerhook.processor.infrastructure.db.unit_of_work import Command
from ledgerhook.processor.infrastructure.outbox.deliveries import QUEUE as DELIVERIES
from ledgerhook.processor.money_movement.fulfillment.outcomes import QUEUE as FULFILLMENT
from ledgerhook.processor.operations.tracing.batches import JobBatchTrace
from ledgerhook.processor.operations.tracing.contexts import save_context
from ledgerhook.processor.operations.tracing.scopes import (
    PROPAGATOR,
    Scope,
    build_trace_headers,
    current_scope,
)

_PROPAGATING_QUEUES = (DELIVERIES, FULFILLMENT)
"""They call the merchant's own services. Providers and chat services get no trace headers."""


def _record_http_status(span: Span, status: int, *, min_error_status: int) -> None:
    span.set_attribute("http.response.status_code", status)
    if status >= min_error_status:
        span.set_status(StatusCode.ERROR)


class OpenTelemetryTracer:
    def __init__(self, db: Database, exporters: Sequence[SpanExporter]) -> None:
        self._db = db
        defaults = {"service.name": "ledgerhook", "service.version": version("ledgerhook")}
        resource = Resource.create(defaults).merge(OTELResourceDetector().detect())
        self.provider = TracerProvider(resource=resource)
        for exporter in exporters:
            self.provider.add_span_processor(BatchSpanProcessor(exporter))
        self._tracer = self.provider.get_tracer("ledgerhook")

    @contextmanager
    def trace_request(
        self, method: str, route: str, parent_headers: Mapping[str, str]
    ) -> Iterator[Callable[[int], None]]:
        span = self._tracer.start_span(
            f"{method} {route}",
            PROPAGATOR.extract(parent_headers, Context()),
            SpanKind.SERVER,
            {"http.request.method": method, "http.route": route},
        )
        with Scope(span).activate():
            yield partial(_record_http_status, span, min_error_status=500)

    def trace_command[T](self, command: Command[T]) -> Command[T]:
        scope = current_scope.get()
        return partial(scope.run_command, command) if scope else command

    async def save_job_parent(self, job_id: str) -> None:
        if scope := current_scope.get():
            headers = build_trace_headers(scope.span)
            await self._db.commit_command(lambda uow: save_context(uow, job_id, headers))

    def create_batch_trace(self) -> JobBatchTrace:
        return JobBatchTrace(self._db, self._tracer)

    async def trace_call(
        self, request: aiohttp.ClientRequest, send_request: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        if (scope := current_scope.get()) is None:
            return await send_request(request)
        span = self._tracer.start_span(
            request.method,
            set_span_in_context(scope.span),
            SpanKind.CLIENT,
            {"http.request.method": request.method, "server.address": request.url.host or ""},
        )
        if scope.job and scope.job.queue in _PROPAGATING_QUEUES:
            request.headers.update(build_trace_headers(span))
        with Scope(span).activate():
            response = await send_request(request)
            _record_http_status(span, response.status, min_error_status=400)
            return response
