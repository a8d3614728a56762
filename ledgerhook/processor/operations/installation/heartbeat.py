"""Worker liveness for status reports and alerts, and the periodic check for a restore."""

import asyncio
import json
import os
import socket
from collections.abc import Callable
from datetime import datetime, timedelta
from importlib.metadata import version
from typing import Any

import redis

from ledgerhook.processor.base.ids import generate_id
from ledgerhook.processor.infrastructure.db.database import Database
from ledgerhook.processor.infrastructure.maintenance_tasks import (
    define_maintenance_task,
    purge_rows,
)
from ledgerhook.processor.infrastructure.notifier import NAMESPACE, create_redis_client
from ledgerhook.processor.infrastructure.restores import Marker, confirm_restores, detect_restore
from ledgerhook.processor.infrastructure.services import Services
from ledgerhook.sql import load_queries

HEARTBEAT_INTERVAL_SECONDS = 5
LIVENESS_TIMEOUT_SECONDS = 3 * HEARTBEAT_INTERVAL_SECONDS
_MARKER_COPY_LIFETIME = timedelta(days=30)


class Heartbeat:
    def __init__(
        self, db: Database, queues: list[str], list_current_work: Callable[[], list[Any]] = list
    ) -> None:
        self._db = db
        self._list_current_work = list_current_work
        self._id = generate_id("wrk")
        self._worker_metadata = (
            socket.gethostname(),
            os.getpid(),
            sorted(queues),
            version("ledgerhook"),
        )
        self._last_seen_at: datetime | None = None

    async def send_heartbeat(self) -> None:
        marker = await detect_restore(self._db)
        current_work = json.dumps(self._list_current_work())
        sql = load_queries("installation")["upsert_heartbeat"]
        await self._db.execute_autocommit(
            sql, self._id, *self._worker_metadata, current_work, self._db.clock()
        )
        copied_seen_at = await asyncio.to_thread(self._swap_marker_copy, marker)
        await confirm_restores(self._db, list(filter(None, (self._last_seen_at, copied_seen_at))))
        self._last_seen_at = marker.seen_at

    def _swap_marker_copy(self, marker: Marker) -> datetime | None:
        """Copy `marker` to Redis, which a snapshot does not revert, and return the earlier time."""
        key, value = f"{NAMESPACE}:marker:{marker.database_id}", marker.seen_at.isoformat()
        try:
            with create_redis_client(self._db.settings) as client:
                earlier_value = client.set(key, value, ex=_MARKER_COPY_LIFETIME, get=True)
        except redis.RedisError:  # the restore is still detected, but not confirmed
            return None
        if isinstance(earlier_value, bytes):
            return datetime.fromisoformat(earlier_value.decode())
        return None

    async def stop(self) -> None:
        await self._db.execute_autocommit(
            load_queries("installation")["delete_heartbeat"], self._id
        )


@define_maintenance_task(name="purge_dead_workers", interval_seconds=3600)
async def purge_dead_workers(services: Services) -> int:
    return await purge_rows(services.db, load_queries("installation")["purge_workers"])
