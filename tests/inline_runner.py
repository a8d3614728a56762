"""A job runner for tests that control when jobs run, without Dramatiq's threads and timers."""

import asyncio

from ledgerhook.processor.base.errors import UnavailableError
from ledgerhook.processor.base.logs import log
from ledgerhook.processor.infrastructure.queues.runner import JobRunner


class InlineRunner(JobRunner):
    """Processes each message in a task of the running event loop."""

    def __init__(self, services, queues):
        super().__init__(services, queues, self._start_actor)
        self._actor_tasks = set()

    def _start_actor(self, queue, partition):
        async def process_message():
            try:
                await self.drain_partition(queue, partition)
            except UnavailableError:
                pass
            except Exception:  # as in Dramatiq, a failure ends only its message
                log.exception("message_failed")

        task = asyncio.create_task(process_message())
        self._actor_tasks.add(task)
        task.add_done_callback(self._actor_tasks.discard)

    async def wait_until_idle(self):
        await super().wait_until_idle()
        while self._actor_tasks:
            await asyncio.wait(self._actor_tasks)
            await super().wait_until_idle()
