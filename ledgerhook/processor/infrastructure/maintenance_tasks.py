"""Periodic tasks. Each is one recurring job, so only one worker runs it at a time."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import Any

from ledgerhook.processor.base.hooks import Registry
from ledgerhook.processor.base.logs import describe_error, log
from ledgerhook.processor.infrastructure.db.cursors import open_cursor
from ledgerhook.processor.infrastructure.db.database import Database, LockConflictError
from ledgerhook.processor.infrastructure.db.errors import DatabaseUnavailableError
from ledgerhook.processor.infrastructure.db.rows import Row
from ledgerhook.processor.infrastructure.db.unit_of_work import Command, UnitOfWork
from ledgerhook.processor.infrastructure.queues.jobs import Job
from ledgerhook.processor.infrastructure.queues.queue import Defer, ExternalCall, Outcome, Queue
from ledgerhook.processor.infrastructure.services import Services
from ledgerhook.sql import load_queries

_UNKNOWN_TASK_DELAY_SECONDS = 5
_UNAVAILABLE_INTERVAL_SECONDS = 5

type TaskFunction = Callable[[Services], Awaitable[int]]
"""Processes the task's backlog and returns the number of items handled."""


@dataclass(frozen=True)
class MaintenanceTask:
    name: str
    """The job id, the key in `upkeep_runs` and a metric label, so it never changes."""
    function: TaskFunction
    interval_seconds: float


class MaintenanceRun(Row, frozen=True, gc=False):
    table = "upkeep_runs"
    key = "step"
    updatable_columns = frozenset({"finished_at", "handled", "error"})

    step: str
    finished_at: datetime
    handled: int
    error: str | None


MAINTENANCE_TASKS: Registry[str, MaintenanceTask] = Registry()


def define_maintenance_task(
    *, name: str, interval_seconds: float = 60
) -> Callable[[TaskFunction], MaintenanceTask]:
    """Define a maintenance task. It is scheduled only if `wiring.py` lists it."""
    return lambda function: MaintenanceTask(name, function, interval_seconds)


def _handle_maintenance_job(uow: UnitOfWork, job: Job) -> ExternalCall | Defer:
    name, started_at = job.subject_id, uow.now
    if name not in MAINTENANCE_TASKS:
        # During a rolling deploy, the job belongs to a worker of another version.
        return Defer(_UNKNOWN_TASK_DELAY_SECONDS)

    task = MAINTENANCE_TASKS[name]

    async def run_task(services: Services) -> Command[Outcome]:
        try:
            return partial(record_run, await task.function(services), None)
        except DatabaseUnavailableError as error:  # logged where it was raised
            return partial(record_run, 0, error)
        except Exception as error:
            log.error("upkeep_step_failed", step=name, exc_info=error)
            return partial(record_run, 0, error)

    def record_run(handled_count: int, error: Exception | None, uow: UnitOfWork) -> Outcome:
        description = describe_error(error) if error else None
        uow.upsert_row(MaintenanceRun(name, uow.now, handled_count, description))
        delay_seconds = max(1, task.interval_seconds - (uow.now - started_at).total_seconds())
        if isinstance(error, DatabaseUnavailableError):
            delay_seconds = min(delay_seconds, _UNAVAILABLE_INTERVAL_SECONDS)
        return Defer(delay_seconds)

    return ExternalCall(run_task)


MAINTENANCE_QUEUE = Queue(
    "commerce_maintenance", _handle_maintenance_job, [10] * 1000, calls_per_partition=1
)


async def schedule_maintenance_tasks(db: Database) -> None:
    sql = load_queries("jobs")["insert_missing_jobs"]
    await db.run_transaction(
        lambda conn: conn.execute(sql, MAINTENANCE_QUEUE.name, list(MAINTENANCE_TASKS), db.clock())
    )


async def process_due_keys(
    db: Database,
    due_sql: str,
    execute_command: Callable[[UnitOfWork, Any], object],
    *arguments: object,
) -> int:
    """Run `execute_command` for each key that `due_sql` selects, and return the commit count.

    `due_sql` takes the current time and `arguments`, and returns one column. It is read once, so a
    key that stays due (it is locked, or its command fails) does not block later keys.
    """
    # The cursor is closed first: tasks that each held a connection could exhaust the pool.
    async with (
        db.open_transaction("begin_report") as conn,
        open_cursor(conn, due_sql, db.clock(), *arguments) as pages,
    ):
        key_pages = [[key for (key,) in page] async for page in pages]
    committed_count, failure = 0, None
    for keys in key_pages:
        for result in await db.commit_commands(
            [partial(_execute_for_key, execute_command, key) for key in keys]
        ):
            if not isinstance(result, Exception):
                committed_count += 1
            elif not isinstance(result, LockConflictError):
                failure = result
    if failure:
        raise failure
    return committed_count


def _execute_for_key(
    execute_command: Callable[[UnitOfWork, Any], object], key: Any, uow: UnitOfWork
) -> object:
    return execute_command(uow, key)


async def purge_rows(db: Database, delete_sql: str, *arguments: object) -> int:
    """Repeat `delete_sql` until it deletes nothing, and return the number of deleted rows.

    `delete_sql` takes the current time and `arguments`, deletes a bounded number of rows and
    returns their count.
    """
    total_count = 0
    while deleted_count := await db.run_transaction(
        lambda conn: conn.fetchval(delete_sql, db.clock(), *arguments)
    ):
        total_count += deleted_count
    return total_count
