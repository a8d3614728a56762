"""Long-running commands: `serve` and `worker`."""

import asyncio
import multiprocessing
import os
import signal
import socket
import sys
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, ExitStack, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Annotated

from cyclopts import Parameter, validators

from ledgerhook.cli.name_lists import parse_names
from ledgerhook.local.child_processes import create_temporary_directory
from ledgerhook.processor.base.errors import SetupError, UnavailableError
from ledgerhook.processor.base.logs import log
from ledgerhook.processor.infrastructure.services import Services
from ledgerhook.processor.startup import raise_open_file_limit, run_with_services
from ledgerhook.processor.wiring import register_features
from ledgerhook.web.metrics import SHARED_DIRECTORY_VARIABLE, serve_metrics
from ledgerhook.web.server import get_socket_url, open_listening_socket, serve_http
from ledgerhook.workers.supervisor import supervise_processes
from ledgerhook.workers.worker import run_worker, select_queues

CountOption = Annotated[int, Parameter(validator=validators.Number(gte=1, lte=64))]
Port = Annotated[int, Parameter(validator=validators.Number(gte=0, lte=65535))]
type ProcessRole = Callable[[Services], AbstractAsyncContextManager[object]]


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class ProcessOptions:
    processes: CountOption = 1
    """How many processes to run. With several, one that exits is restarted."""
    metrics_port: Port | None = None
    """The port for /metrics, /healthz and /readyz; disabled by default."""
    metrics_host: str = "127.0.0.1"
    """The address of the metrics port."""


_DEFAULT_OPTIONS = ProcessOptions()


def start_server(
    *,
    host: str = "127.0.0.1",
    port: Port = 8080,
    ingress_only: bool = False,
    options: ProcessOptions = _DEFAULT_OPTIONS,
) -> None:
    """Receive webhooks, and serve the admin API and the console.

    Args:
        host: The address to listen on.
        port: The port to listen on.
        ingress_only: Serve only webhooks and the probes.
    """
    run_with_services(_check_setup)
    with ExitStack() as sockets:
        listener = sockets.enter_context(open_listening_socket(host, port))
        role = partial(serve_http, listener=listener, ingress_only=ingress_only)
        _run_processes(role, options, sockets, "serving", url=get_socket_url(listener))


def start_worker(
    *,
    queues: Annotated[tuple[str, ...], Parameter(consume_multiple=True)] = (),
    except_queues: Annotated[tuple[str, ...], Parameter(consume_multiple=True)] = (),
    threads: CountOption = 4,
    options: ProcessOptions = _DEFAULT_OPTIONS,
) -> None:
    """Settle webhooks, call providers and run maintenance tasks.

    Args:
        queues: The queues to consume, separated by commas or spaces; by default all.
        except_queues: Queues to leave to other pools.
        threads: Dramatiq's worker threads per process. Each runs one batch at a time.
    """
    names = parse_queue_options(queues, except_queues)
    role = partial(run_worker, queues=names, threads=threads)
    run_with_services(_check_setup)
    with ExitStack() as sockets:
        _run_processes(role, options, sockets, "working", queues=names)


async def _check_setup(_services: Services) -> None:
    """Do nothing: opening the services validates the settings, before any port or child exists."""


def parse_queue_options(requested: tuple[str, ...], excluded: tuple[str, ...]) -> list[str]:
    register_features()
    name_lists = (
        parse_names(argument.replace("-", "_") for argument in arguments)
        for arguments in (requested, excluded)
    )
    return select_queues(*name_lists)


def _run_processes(
    role: ProcessRole, options: ProcessOptions, sockets: ExitStack, event: str, **fields: object
) -> None:
    """Run `role` in each process. They share sockets, so a crash rejects no connection."""
    raise_open_file_limit()
    metrics_socket = None
    if options.metrics_port is not None:
        metrics_socket = sockets.enter_context(
            open_listening_socket(options.metrics_host, options.metrics_port)
        )
        fields["metrics_url"] = get_socket_url(metrics_socket) + "/metrics"
    run_process = partial(_run_process, role, metrics_socket, event, fields)
    if options.processes == 1:
        run_process()
        return

    with ExitStack() as stack:
        if metrics_socket:
            os.environ[SHARED_DIRECTORY_VARIABLE] = str(
                stack.enter_context(create_temporary_directory())
            )
        supervise_processes(
            partial(_run_as_child, run_process), options.processes, on_stop=sockets.close
        )


def _run_as_child(run_process: Callable[[], None]) -> None:
    try:
        run_process()
    except (SetupError, UnavailableError) as error:
        log.error("cannot_start", reason=str(error))
        sys.exit(1)


def _run_process(
    role: ProcessRole, metrics_socket: socket.socket | None, event: str, fields: dict[str, object]
) -> None:
    async def run_role(services: Services) -> None:
        async with (
            serve_metrics(services, metrics_socket) if metrics_socket else nullcontext(),
            role(services),
        ):
            await _wait_for_shutdown(on_ready=partial(log.info, event, pid=os.getpid(), **fields))
            log.info("stopping")

    run_with_services(run_role)


async def _wait_for_shutdown(on_ready: Callable[[], object]) -> None:
    """Wait for SIGTERM or SIGINT, or for the supervisor process to exit."""
    loop, stop_event = asyncio.get_running_loop(), asyncio.Event()
    for signal_number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(signal_number, stop_event.set)
    if parent := multiprocessing.parent_process():
        loop.add_reader(parent.sentinel, stop_event.set)
    on_ready()
    await stop_event.wait()
    if parent:
        loop.remove_reader(parent.sentinel)
