"""Intervals in which a restore or a failover may have lost commits. Times are real time."""

from datetime import datetime, timedelta
from typing import NamedTuple

import asyncpg

from ledgerhook.processor.base.ids import generate_id, get_id_time
from ledgerhook.processor.base.logs import log
from ledgerhook.processor.infrastructure.db.database import Database
from ledgerhook.processor.infrastructure.db.loaders import Index
from ledgerhook.processor.infrastructure.db.pool import Connection
from ledgerhook.processor.infrastructure.db.rows import Row
from ledgerhook.processor.infrastructure.db.unit_of_work import UnitOfWork
from ledgerhook.sql import load_queries

LOST_INTERVAL_MARGIN = timedelta(minutes=5)
"""Allows for clock skew, and for calls that were in flight at `lost_since`."""
_UNKNOWN_INTERVAL_LENGTH = timedelta(days=1)


class Restore(Row, frozen=True, gc=False):
    table = "restores"

    id: str
    lost_since: datetime
    detected_at: datetime
    confirmed: bool
    """False if a restart of PostgreSQL or idle workers would look the same."""
    recovered_providers: list[str]
    finished_at: datetime | None = None

    def is_holding(self, provider: str) -> bool:
        """Return whether the refunds and charges of `provider` wait for this recovery."""
        return self.finished_at is None and provider not in self.recovered_providers

    def covers_time(self, timestamp: datetime) -> bool:
        return (
            self.lost_since - LOST_INTERVAL_MARGIN
            <= timestamp
            <= self.detected_at + LOST_INTERVAL_MARGIN
        )


class _RecentRestore(Restore, frozen=True, gc=False):
    table = "recent_restores"

    installation_id: int = 1


_RECENT_RESTORES = Index(
    _RecentRestore, "installation_id", unprotected="the view itself detects a new restore"
)


def list_recent_restores(uow: UnitOfWork) -> list[Restore]:
    """Return the restores of the last 30 days, including one that is not recorded yet."""
    return list(uow.find_rows(_RECENT_RESTORES, 1))


class _ServerState(Row, frozen=True, gc=False):
    table = "server_state"

    id: int
    is_same_server: bool


def list_possible_data_losses(uow: UnitOfWork) -> list[Restore]:
    """Return the recent restores, except a current gap in the heartbeats of stopped workers."""
    return [
        restore
        for restore in list_recent_restores(uow)
        if restore.id != "unrecorded" or not uow.require_row(_ServerState, 1).is_same_server
    ]


class Marker(NamedTuple):
    database_id: str
    """The same in a snapshot or a replica of the database."""
    seen_at: datetime


async def detect_restore(db: Database) -> Marker:
    """Record a restore if the database changed since its marker was written, and update that."""
    queries = load_queries("restores")

    async def update_marker(conn: Connection) -> list[asyncpg.Record]:
        await conn.execute(queries["lock_marker"])
        return await conn.fetch(queries["update_marker"], generate_id("rst"))

    ((database_id, seen_at, lost_since, is_confirmed),) = await db.run_transaction(update_marker)
    if lost_since:
        log.info("restore_detected", lost_since=lost_since.isoformat(), confirmed=is_confirmed)
    return Marker(database_id, seen_at)


async def confirm_restores(db: Database, committed_times: list[datetime]) -> None:
    """Record a confirmed restore if a marker with one of `committed_times` was lost."""
    sql = load_queries("restores")["confirm_restores"]
    for (lost_since,) in await db.execute_autocommit(sql, generate_id("rst"), committed_times):
        log.info("restore_detected", lost_since=lost_since.isoformat(), confirmed=True)


def report_lost_commit(uow: UnitOfWork, committed_at: datetime) -> None:
    """Record a confirmed restore, because a row that was committed at `committed_at` is missing."""
    restores = [
        restore
        for restore in (*list_recent_restores(uow), *uow.get_changed_rows(Restore))
        if restore.covers_time(committed_at)
    ]
    if any(restore.confirmed for restore in restores):
        return
    restore_id = uow.generate_id("rst")
    now = get_id_time(restore_id)
    if committed_at > now:
        return
    lost_since = min(
        (restore.lost_since for restore in restores),
        default=committed_at - _UNKNOWN_INTERVAL_LENGTH,
    )
    uow.add(Restore(restore_id, lost_since, now, True, []))
    uow.log_on_commit("restore_detected", lost_since=lost_since.isoformat(), confirmed=True)
