"""One actor per queue, and the middleware that connects them to a process's event loop."""

import asyncio
from concurrent import futures
from functools import partial

import dramatiq
from dramatiq import Broker, MessageProxy, Middleware, Worker

from ledgerhook.processor.base.errors import UnavailableError
from ledgerhook.processor.infrastructure.notifier import build_message, get_actor_name
from ledgerhook.processor.infrastructure.queues.queue import QUEUES
from ledgerhook.processor.infrastructure.queues.runner import JobRunner
from ledgerhook.processor.infrastructure.services import Services

_INTERRUPT_CHECK_SECONDS = 0.1
"""Middleware such as `TimeLimit` can interrupt a thread only between two waits."""


class JobActors(Middleware):
    """Takes the place of Dramatiq's `AsyncIO`, which cannot use uvloop or a loop that exists."""

    def __init__(self, broker: Broker) -> None:
        self._queued_partitions: set[tuple[str, ...]] = set()
        broker.add_middleware(self)
        for queue in QUEUES:
            dramatiq.actor(
                actor_name=get_actor_name(queue),
                queue_name=queue,
                broker=broker,
                max_retries=0,  # the job's row holds its retries
                throws=UnavailableError,  # logged where it was raised
            )(partial(self._drain_partition, queue))

    @property
    def actor_options(self) -> set[str]:
        return {"max_retries", "throws"}

    def create_runner(self, services: Services, queues: list[str], worker: Worker) -> JobRunner:
        """Create the runner that the actors use, on the running loop, before `worker` starts."""
        self._loop, self._worker = asyncio.get_running_loop(), worker
        self._runner = JobRunner(services, queues, self._send_local_message)
        return self._runner

    def before_process_message(self, broker: Broker, message: MessageProxy) -> None:
        self._queued_partitions.discard((message.queue_name, *message.args))

    def after_skip_message(self, broker: Broker, message: MessageProxy) -> None:
        self.before_process_message(broker, message)  # earlier middleware can have prevented it

    def _send_local_message(self, queue: str, partition: str) -> None:
        """Give the message to this process's consumer, without Redis, unless one is queued."""
        consumer = self._worker.consumers.get(queue)  # None until the worker has started
        if consumer and (queue, partition) not in self._queued_partitions:
            self._queued_partitions.add((queue, partition))
            consumer.handle_message(MessageProxy(build_message(queue, partition)))

    def _has_queued_messages(self) -> bool:
        return not self._worker.work_queue.empty()

    def _drain_partition(self, queue: str, partition: str) -> None:
        future = asyncio.run_coroutine_threadsafe(
            self._runner.drain_partition(queue, partition, self._has_queued_messages), self._loop
        )
        try:
            while not future.done():
                futures.wait([future], _INTERRUPT_CHECK_SECONDS)
        finally:
            future.cancel()
        future.result()
