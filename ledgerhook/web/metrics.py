"""`/metrics` and the probes, on a separate port."""

import os
import socket
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from dataclasses import dataclass

from aiohttp import web
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, REGISTRY, Metric, generate_latest
from prometheus_client.multiprocess import MultiProcessCollector

from ledgerhook.processor.infrastructure.http import HEADER_LIMITS
from ledgerhook.processor.infrastructure.metrics import record_commit_metrics
from ledgerhook.processor.infrastructure.services import Services
from ledgerhook.processor.operations.metrics import collect_state_metrics
from ledgerhook.web.context import SERVICES
from ledgerhook.web.ingress import add_probes
from ledgerhook.web.problems import handle_errors

SHARED_DIRECTORY_VARIABLE = "PROMETHEUS_MULTIPROC_DIR"
"""Processes started with it write metrics to that directory, so each can report the totals."""


@dataclass(frozen=True)
class _StaticCollector:
    metrics: list[Metric]

    def collect(self) -> Iterable[Metric]:
        return self.metrics


@asynccontextmanager
async def serve_metrics(services: Services, listener: socket.socket) -> AsyncIterator[None]:
    app = web.Application(middlewares=[handle_errors])
    app[SERVICES] = services
    app.router.add_get("/metrics", _handle_metrics_request)
    add_probes(app)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1, **HEADER_LIMITS)
    await runner.setup()
    services.db.on_commit.append(record_commit_metrics)
    try:
        await web.SockSite(runner, listener).start()
        yield
    finally:
        services.db.on_commit.remove(record_commit_metrics)
        await runner.cleanup()


async def _handle_metrics_request(request: web.Request) -> web.Response:
    state_metrics = await collect_state_metrics(request.app[SERVICES].db)
    is_multiprocess = SHARED_DIRECTORY_VARIABLE in os.environ
    collector = MultiProcessCollector(None) if is_multiprocess else REGISTRY  # type: ignore[no-untyped-call]
    body = generate_latest(_StaticCollector([*collector.collect(), *state_metrics]))
    return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})
