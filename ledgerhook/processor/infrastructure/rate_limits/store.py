"""The buckets in PostgreSQL, where every process finds them with or without Redis."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import asyncpg
import msgspec

from ledgerhook.processor.infrastructure.db.database import Database
from ledgerhook.processor.infrastructure.rate_limits.bucket import Bucket, ConfiguredLimits
from ledgerhook.sql import load_queries

type DependencyType = Literal["provider", "endpoint", "channel"]

_MAX_CLOCK_SKEW_SECONDS = 5


class StoredBucket(NamedTuple):
    bucket: Bucket
    limits: ConfiguredLimits


def build_bucket_key(dependency_type: DependencyType, name: str) -> str:
    return f"{dependency_type}:{name}"


def decode_bucket(record: asyncpg.Record, now: float) -> StoredBucket:
    """Decode a result of the query `get_buckets`, and advance it to `now`."""
    limits = ConfiguredLimits(record["rate_limit_per_second"], record["max_concurrency"])
    bucket = msgspec.json.decode(record["state"] or "{}", type=Bucket)
    if bucket.updated_at > now + _MAX_CLOCK_SKEW_SECONDS:  # the clock was set back
        bucket = Bucket()
    bucket.advance_time(now, limits)
    return StoredBucket(bucket, limits)


async def update_bucket[T](
    db: Database, key: str, modify_bucket: Callable[[Bucket, ConfiguredLimits], T]
) -> tuple[StoredBucket, T]:
    """Apply `modify_bucket` atomically. It runs again if another process wrote first."""
    queries = load_queries("rate_limits")
    while True:
        (record,) = await db.execute_autocommit(queries["get_buckets"], [key])
        stored = decode_bucket(record, db.clock().timestamp())
        result = modify_bucket(*stored)
        state = msgspec.json.encode(stored.bucket).decode()
        if await db.execute_autocommit(
            queries["compare_and_swap_bucket"], key, record["version"], state
        ):
            return stored, result
