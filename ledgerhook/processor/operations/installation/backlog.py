"""The backlog per queue and per provider, and the part of it that a rate limit delays."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime

import asyncpg
from pydantic import Field

from ledgerhook.processor.infrastructure.api.fields import View
from ledgerhook.processor.infrastructure.db.pool import Connection
from ledgerhook.processor.infrastructure.queues.jobs import BULK_SUFFIX
from ledgerhook.processor.infrastructure.queues.queue import QUEUES
from ledgerhook.processor.infrastructure.rate_limits.store import (
    StoredBucket,
    build_bucket_key,
    decode_bucket,
)
from ledgerhook.sql import load_queries


class QueueView(View):
    due: int = 0
    throttled: int = Field(0, description="The due jobs that wait for a rate limit, not a worker.")
    oldest_due_seconds: float = 0
    later: int = Field(0, description="Scheduled, backing off or in an external call.")
    waiting: int = Field(0, description="Waiting for a signal, such as a payment's arrival.")
    parked: int = 0
    workers: int = Field(0, description="The live worker processes that serve the queue.")


class ProviderStatusView(View):
    backlog: int = Field(description="Its jobs that are due, in a call or backing off.")
    oldest_unfinished_seconds: float = Field(description="Since the oldest of them became due.")
    calls_per_second: float = Field(description="The calls that it accepted in the last second.")
    rate_limit_per_second: float | None = Field(description="The rate in force, if there is one.")
    throttled: bool = Field(
        description="It returned 429 in the last minute, or calls wait for a configured limit."
    )


def _get_bucket_key(partition: asyncpg.Record) -> str | None:
    queue = QUEUES.get(partition["queue"])
    if queue is None or queue.dependency_type is None:
        return None
    name = partition["fulfillment_endpoint"] or partition["lane"].removesuffix(BULK_SUFFIX)
    return build_bucket_key(queue.dependency_type, name)


def _build_provider_view(
    partitions: list[asyncpg.Record], stored: StoredBucket
) -> ProviderStatusView:
    bucket, limits = stored
    rate_limit = bucket.get_rate_limit(limits)
    return ProviderStatusView(
        backlog=sum(row["unfinished"] for row in partitions),
        oldest_unfinished_seconds=max(
            (row["oldest_unfinished_seconds"] for row in partitions), default=0
        ),
        calls_per_second=round(bucket.accepted_per_second, 1),
        rate_limit_per_second=rate_limit and round(rate_limit, 2),
        throttled=bucket.is_throttled(limits),
    )


async def read_backlog(
    conn: Connection, now: datetime, providers: Sequence[str], workers: Sequence[asyncpg.Record]
) -> tuple[dict[str, QueueView], dict[str, ProviderStatusView]]:
    partitions_by_key, partitions_by_queue = defaultdict(list), defaultdict(list)
    for partition in await conn.fetch(load_queries("jobs")["get_backlog"], now):
        partitions_by_key[_get_bucket_key(partition)].append(partition)
        partitions_by_queue[partition["queue"]].append(partition)
    keys_by_provider = {name: build_bucket_key("provider", name) for name in providers}
    keys = list({*keys_by_provider.values(), *filter(None, partitions_by_key)})
    buckets = {
        record["key"]: decode_bucket(record, now.timestamp())
        for record in await conn.fetch(load_queries("rate_limits")["get_buckets"], keys)
    }
    throttled_keys = {
        key for key, (bucket, limits) in buckets.items() if bucket.is_throttled(limits)
    }

    def build_queue_view(name: str) -> QueueView:
        rows = partitions_by_queue[name]
        fields = ("due", "later", "waiting", "parked")
        return QueueView(
            **{field: sum(row[field] for row in rows) for field in fields},
            throttled=sum(row["due"] for row in rows if _get_bucket_key(row) in throttled_keys),
            oldest_due_seconds=max((row["oldest_due_seconds"] for row in rows), default=0),
            workers=sum(name in worker["queues"] for worker in workers),
        )

    queue_views = {name: build_queue_view(name) for name in sorted({*QUEUES, *partitions_by_queue})}
    return queue_views, {
        name: _build_provider_view(partitions_by_key[key], buckets[key])
        for name, key in keys_by_provider.items()
    }
