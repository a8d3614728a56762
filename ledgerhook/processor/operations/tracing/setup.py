"""Turns tracing on if OpenTelemetry's standard variables name a destination for spans."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import entry_points
from typing import Any

from ledgerhook.processor.base.logs import log
from ledgerhook.processor.infrastructure.db.database import Database


def _get_variable(*names: str) -> str:
    """Return the first of the variables `names` that is set."""
    return next(filter(None, (os.environ.get(name, "").strip().lower() for name in names)), "")


def list_exporter_names() -> list[str]:
    """Return the entry point name of each exporter that the environment selects."""
    if _get_variable("OTEL_SDK_DISABLED") == "true":
        return []
    endpoint = _get_variable("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "OTEL_EXPORTER_OTLP_ENDPOINT")
    protocol = _get_variable("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "OTEL_EXPORTER_OTLP_PROTOCOL")
    otlp_name = "otlp_proto_grpc" if protocol == "grpc" else "otlp_proto_http"
    names = _get_variable("OTEL_TRACES_EXPORTER") or ("otlp" if endpoint else "none")
    return [
        otlp_name if name == "otlp" else name
        for name in map(str.strip, names.split(","))
        if name != "none"
    ]


def create_exporters() -> list[Any]:
    exporters = []
    for name in list_exporter_names():
        if matches := list(entry_points(group="opentelemetry_traces_exporter", name=name)):
            exporters.append(matches[0].load()())
        else:  # a platform can set the variables for every process, so this stops none
            hint = "install ledgerhook[tracing], and this exporter's package unless it is OTLP/HTTP"
            log.warning("trace_exporter_missing", exporter=name, hint=hint)
    return exporters


@asynccontextmanager
async def enable_tracing(db: Database) -> AsyncIterator[None]:
    """Set `db.tracer` if there is an exporter, and flush the spans when the block exits."""
    if not (exporters := create_exporters()):
        yield
        return
    from ledgerhook.processor.operations.tracing.tracer import OpenTelemetryTracer

    db.tracer = tracer = OpenTelemetryTracer(db, exporters)
    try:
        yield
    finally:
        await asyncio.to_thread(tracer.provider.shutdown)
