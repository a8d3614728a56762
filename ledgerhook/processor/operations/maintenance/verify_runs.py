"""Scheduled `verify` runs. A failed check opens a case, which is resolved when the check passes."""

from collections.abc import Collection
from datetime import UTC, datetime, timedelta
from typing import Literal

from ledgerhook.processor.infrastructure.db.database import Database
from ledgerhook.processor.infrastructure.db.rows import Row
from ledgerhook.processor.infrastructure.db.unit_of_work import UnitOfWork
from ledgerhook.processor.infrastructure.maintenance_tasks import define_maintenance_task
from ledgerhook.processor.infrastructure.services import Services
from ledgerhook.processor.money_movement.cases.case_types import CaseTypeName
from ledgerhook.processor.money_movement.cases.lifecycle import open_case, resolve_case_if_open
from ledgerhook.processor.money_movement.inbox.rows import QUEUE as WEBHOOKS
from ledgerhook.processor.operations.maintenance.verify import CheckFailure, load_checks, run_checks
from ledgerhook.sql import load_queries

VerifyScope = Literal["recent", "full"]
_CASE_TYPE: CaseTypeName = "verify_failed"
_RUN_OVERLAP = timedelta(seconds=10)
"""An id is generated before its row commits, so each run overlaps the previous one."""
_WEBHOOK_BACKLOG_THRESHOLD = 100
_MAX_VERIFY_DELAY = timedelta(minutes=4)
"""The maximum time for which a webhook backlog postpones verification."""


class VerifyRun(Row, frozen=True, gc=False):
    table = "verify_runs"
    key = "scope"
    updatable_columns = frozenset({"started_at", "finished_at", "broken"})

    scope: VerifyScope
    started_at: datetime
    """Read from the clock that generates ids."""
    finished_at: datetime
    broken: list[str]


@define_maintenance_task(name="verify_recent")
async def verify_recent_rows(services: Services) -> int:
    db, started_at = services.db, datetime.now(UTC)
    last_run = await db.read_snapshot(lambda uow: uow.get(VerifyRun, "recent"))
    if (
        last_run
        and db.clock() - last_run.finished_at < _MAX_VERIFY_DELAY
        and await _has_webhook_backlog(db)
    ):
        return 0
    failures = await run_checks(
        db, since=(last_run.started_at if last_run else started_at) - _RUN_OVERLAP
    )
    if failures:
        # With clock skew between hosts, the id bound can separate an order from its transaction.
        failures = await run_checks(db, check_names={failure.check for failure in failures})
    await record_verify_run(db, "recent", started_at, failures)
    return len(failures)


async def _has_webhook_backlog(db: Database) -> bool:
    sql = load_queries("jobs")["list_due_jobs"]
    return (
        len(await db.fetch_rows(sql, WEBHOOKS, db.clock(), _WEBHOOK_BACKLOG_THRESHOLD))
        == _WEBHOOK_BACKLOG_THRESHOLD
    )


@define_maintenance_task(name="verify_everything", interval_seconds=600)
async def verify_all_rows(services: Services) -> int:
    db, started_at = services.db, datetime.now(UTC)
    interval = timedelta(hours=services.settings.full_verify_hours)
    ((last_run_at,),) = await db.fetch_rows(
        load_queries("installation")["get_last_full_verify_time"]
    )
    if not interval or db.clock() - last_run_at < interval:
        return 0
    failures = await run_checks(db)
    await record_verify_run(db, "full", started_at, failures)
    return len(failures)


async def record_verify_run(
    db: Database, scope: VerifyScope, started_at: datetime, failures: Collection[CheckFailure]
) -> None:
    failed_checks = [failure.check for failure in failures]
    previously_failed_checks = {
        name for (name,) in await db.fetch_rows(load_queries("installation")["list_failed_checks"])
    }
    # Only a full run can confirm that old rows were fixed.
    fixed_checks = (
        previously_failed_checks & load_checks().keys() - set(failed_checks)
        if scope == "full"
        else set()
    )

    def execute_command(uow: UnitOfWork) -> None:
        uow.upsert_row(VerifyRun(scope, started_at, uow.now, failed_checks))
        uow.map_items(
            lambda failure: open_case(
                uow,
                _CASE_TYPE,
                failure.check,
                f"The ledger fails the check {failure.check}. Run `ledgerhook verify`.",
                examples=failure.examples,
            ),
            failures,
        )
        uow.map_items(
            lambda name: resolve_case_if_open(uow, _CASE_TYPE, name, "check_holds"),
            sorted(fixed_checks),
        )

    await db.commit_command(execute_command)
