"""Coalesces items: those submitted during one batch form the next. No batch waits to fill up."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Sequence

from ledgerhook.processor.base.errors import UnavailableError

type RunBatch[Item, Result] = Callable[[list[Item]], Awaitable[Sequence[Result | BaseException]]]

MAX_BATCH_SIZE = 200
"""At a few locks per item, this keeps concurrent batches within PostgreSQL's lock table."""
MAX_PENDING_ITEMS = 5_000


async def run_batch_with_bisection[Item, Result](
    run_batch: RunBatch[Item, Result], items: list[Item]
) -> Sequence[Result | BaseException]:
    """Run `items` as one batch. If it raises, bisect it until each failing item is isolated."""
    try:
        return await run_batch(items)
    except Exception as error:
        if len(items) == 1 or isinstance(error, UnavailableError):
            return [error] * len(items)
    middle_index = len(items) // 2
    return [
        *await run_batch_with_bisection(run_batch, items[:middle_index]),
        *await run_batch_with_bisection(run_batch, items[middle_index:]),
    ]


class Batcher[Item, Result]:
    def __init__(self, run_batch: RunBatch[Item, Result]) -> None:
        self._run_batch = run_batch
        self._pending_items: deque[tuple[Item, asyncio.Future[Result]]] = deque()
        self._task: asyncio.Task[None] | None = None

    def submit_item(self, item: Item) -> asyncio.Future[Result]:
        if len(self._pending_items) >= MAX_PENDING_ITEMS:
            raise UnavailableError(
                "overloaded", "Too many requests are waiting. Try again shortly."
            )
        future: asyncio.Future[Result] = asyncio.get_running_loop().create_future()
        self._pending_items.append((item, future))
        if self._task is None:
            self._task = asyncio.create_task(self._drain_items())
        return future

    async def _drain_items(self) -> None:
        try:
            while self._pending_items:
                batch = [
                    self._pending_items.popleft()
                    for _ in range(min(MAX_BATCH_SIZE, len(self._pending_items)))
                ]
                results = await run_batch_with_bisection(
                    self._run_batch, [item for item, _ in batch]
                )
                for (_, future), result in zip(batch, results, strict=True):
                    if future.cancelled():
                        continue
                    if isinstance(result, BaseException):
                        future.set_exception(result)
                    else:
                        future.set_result(result)
        finally:
            self._task = None
