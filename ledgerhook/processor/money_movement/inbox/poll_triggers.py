"""Unsigned webhooks. Their content is not stored: they only make a worker poll the provider."""

import time
from collections import Counter
from collections.abc import Sequence
from datetime import timedelta

from ledgerhook.processor.infrastructure.db.batcher import Batcher
from ledgerhook.processor.infrastructure.services import Services
from ledgerhook.processor.money_movement.records.payments import CONFIRMATIONS
from ledgerhook.processor.providers.updates import is_identifier
from ledgerhook.sql import load_queries

MAX_IMMEDIATE_TRIGGERS_PER_MINUTE = 6
"""Per payment. Further triggers are deferred, never dropped, since one may be authentic."""
THROTTLE_DELAY = timedelta(seconds=30)

type _PollTrigger = tuple[str, str]


class PollTriggers:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._batcher: Batcher[_PollTrigger, None] = Batcher(self._enqueue_polls)
        self._trigger_counts: Counter[_PollTrigger] = Counter()
        """Counts only triggers for existing payments, so a sender cannot grow it without bound."""
        self._window_end = 0.0

    async def submit_trigger(self, provider: str, reference: str) -> None:
        if is_identifier(reference):
            await self._batcher.submit_item((provider, reference))

    async def _enqueue_polls(self, triggers: list[_PollTrigger]) -> Sequence[None]:
        if self._window_end < time.monotonic():
            self._trigger_counts.clear()
            self._window_end = time.monotonic() + 60
        db = self._services.db
        now = db.clock()
        rows = [
            (
                *trigger,
                now
                if self._trigger_counts[trigger] < MAX_IMMEDIATE_TRIGGERS_PER_MINUTE
                else now + THROTTLE_DELAY,
            )
            for trigger in set(triggers)
        ]
        matched_triggers = await db.execute_autocommit(
            load_queries("inbox")["enqueue_poll_triggers"], *zip(*rows, strict=True)
        )
        for provider, reference in matched_triggers:
            self._trigger_counts[provider, reference] += 1
            self._services.notifier.notify_partition(CONFIRMATIONS, provider)
        return [None] * len(triggers)
