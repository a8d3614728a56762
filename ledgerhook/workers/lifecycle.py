"""Opens and closes the services of a process that Dramatiq's command started."""

import asyncio
import os
import sys
from concurrent.futures import FIRST_COMPLETED, Future, wait
from functools import partial
from threading import Thread

from dramatiq import Broker, Middleware, Worker

from ledgerhook.processor.base.errors import RequestError, SetupError
from ledgerhook.processor.base.logs import log
from ledgerhook.processor.infrastructure.metrics import record_commit_metrics
from ledgerhook.processor.infrastructure.services import Services
from ledgerhook.processor.startup import raise_open_file_limit, run_with_services
from ledgerhook.workers.job_actors import JobActors
from ledgerhook.workers.worker import select_queues, serve_actors


class ProcessLifecycle(Middleware):
    """Runs the event loop in a thread, because the command keeps the main thread."""

    def __init__(self, actors: JobActors) -> None:
        self._actors = actors
        self._started = Future[None]()
        self._stop_requested = Future[None]()
        self._worker_stopped = Future[None]()
        self._finished = Future[None]()

    def before_worker_boot(self, broker: Broker, worker: Worker) -> None:
        raise_open_file_limit()
        Thread(target=self._run_event_loop, args=[worker], daemon=True).start()
        wait([self._started, self._finished], return_when=FIRST_COMPLETED)
        if not self._started.done():
            sys.exit(1)  # Dramatiq would log an `Exception` and start the worker regardless

    def before_worker_shutdown(self, broker: Broker, worker: Worker) -> None:
        self._stop_requested.set_result(None)

    def after_worker_shutdown(self, broker: Broker, worker: Worker) -> None:
        self._worker_stopped.set_result(None)
        self._finished.result()

    def _run_event_loop(self, worker: Worker) -> None:
        try:
            run_with_services(partial(self._serve_worker, worker))
        except (SetupError, RequestError) as error:
            log.error("cannot_start", reason=str(error))
        except Exception:
            log.exception("event_loop_failed")
        finally:
            self._finished.set_result(None)

    async def _serve_worker(self, worker: Worker, services: Services) -> None:
        queues = select_queues(list(worker.consumer_whitelist or ()))
        services.db.on_commit.append(record_commit_metrics)
        async with serve_actors(services, queues, self._actors, worker):
            log.info("working", pid=os.getpid(), queues=queues)
            self._started.set_result(None)
            await asyncio.wrap_future(self._stop_requested)
            log.info("stopping")
        await asyncio.wrap_future(self._worker_stopped)  # until then, an actor can use the loop
