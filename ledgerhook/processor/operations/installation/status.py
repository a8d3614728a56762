"""Installation status: queue backlog, workers, maintenance tasks and the last `verify` run."""

from datetime import datetime, timedelta

from pydantic import Field

from ledgerhook.processor.base.settings import Mode
from ledgerhook.processor.infrastructure.api.fields import View
from ledgerhook.processor.infrastructure.db.database import Database
from ledgerhook.processor.infrastructure.installation import get_installation
from ledgerhook.processor.infrastructure.restores import list_recent_restores
from ledgerhook.processor.operations.installation.backlog import (
    ProviderStatusView,
    QueueView,
    read_backlog,
)
from ledgerhook.processor.operations.installation.heartbeat import LIVENESS_TIMEOUT_SECONDS
from ledgerhook.processor.operations.maintenance.verify_runs import VerifyScope
from ledgerhook.sql import load_queries


class WorkView(View):
    queue: str
    partition: str = Field(description="The provider, endpoint or maintenance task, if any.")
    batches: int = Field(description="The batches of jobs that are running.")
    calls: int = Field(description="The jobs whose external call or task is in flight.")


class WorkerView(View):
    host: str
    pid: int
    version: str
    queues: list[str]
    current_work: list[WorkView] | None = Field(description="At `seen_at`; null for 0.1.0.")
    started_at: datetime
    seen_at: datetime


class UpkeepView(View):
    finished_at: datetime
    handled: int
    error: str | None


class VerifyView(View):
    scope: VerifyScope
    finished_at: datetime
    broken: list[str] = Field(description="The checks that failed.")


class StatusView(View):
    mode: Mode
    maintenance: bool
    paused_providers: list[str]
    held_providers: list[str] = Field(
        description="Their refunds and charges wait for the recovery after a possible restore."
    )
    queues: dict[str, QueueView]
    providers: dict[str, ProviderStatusView]
    workers: list[WorkerView] = Field(
        description=f"Workers with a heartbeat in the last {LIVENESS_TIMEOUT_SECONDS} s."
    )
    open_cases: dict[str, int] = Field(description="The count per case type.")
    unapplied_minor: dict[str, int] = Field(description="The amount in open cases, by currency.")
    enabled_renewals: int
    failing_renewals: dict[str, int] = Field(
        description="The count per cause of the last failure; `retries_exhausted` covers 30 days."
    )
    blocked_carts: dict[str, int] = Field(description="The count of open carts per `blocked_by`.")
    endpoints_blocking_purge: list[str] = Field(
        description="Disabled endpoints for which events are kept beyond their 30 days."
    )
    last_tick_at: datetime | None = Field(description="When a maintenance task last finished.")
    upkeep: dict[str, UpkeepView] = Field(description="The last run of each maintenance task.")
    last_verify: VerifyView | None
    last_full_verify: VerifyView | None
    failed_checks: list[str] = Field(description="The checks of `verify` that have an open case.")


async def read_status(db: Database) -> StatusView:
    queries, now = load_queries("installation"), db.clock()
    async with db.open_transaction("begin_report") as conn:
        uow = db.create_read_only_uow()
        (installation,) = await db.read_in_transaction(conn, uow, [get_installation])
        (restores,) = await db.read_in_transaction(conn, uow, [list_recent_restores])
        task_runs = await conn.fetch(load_queries("maintenance")["list_maintenance_runs"])
        workers = await conn.fetch(
            queries["list_live_workers"], now - timedelta(seconds=LIVENESS_TIMEOUT_SECONDS)
        )
        renewal_counts = dict(await conn.fetch(queries["count_renewals_by_cause"], now))
        blocked_carts = dict(await conn.fetch(queries["count_blocked_carts"]))
        endpoints = await conn.fetch(load_queries("outbox")["list_endpoints_blocking_purge"], now)
        verify_runs = [VerifyView(**row) for row in await conn.fetch(queries["list_verify_runs"])]
        providers, cases, unapplied_amounts, failed_checks = [
            await conn.fetch(queries[name])
            for name in (
                "list_providers",
                "count_open_cases",
                "sum_unapplied_amounts",
                "list_failed_checks",
            )
        ]
        queue_views, provider_views = await read_backlog(
            conn, now, [name for name, _ in providers], workers
        )
    return StatusView(
        mode=installation.mode,
        maintenance=installation.maintenance,
        paused_providers=[name for name, is_paused in providers if is_paused],
        held_providers=[
            name for name, _ in providers if any(restore.is_holding(name) for restore in restores)
        ],
        queues=queue_views,
        providers=provider_views,
        workers=[WorkerView(**row) for row in workers],
        open_cases={row[0]: row[1] for row in cases},
        unapplied_minor={row[0]: row[1] for row in unapplied_amounts},
        enabled_renewals=sum(renewal_counts.values()) - renewal_counts.get("retries_exhausted", 0),
        failing_renewals={cause: count for cause, count in renewal_counts.items() if cause},
        blocked_carts=blocked_carts,
        endpoints_blocking_purge=[name for (name,) in endpoints],
        last_tick_at=max((row["finished_at"] for row in task_runs), default=None),
        upkeep={row["step"]: UpkeepView(**row) for row in task_runs},
        last_verify=verify_runs[0] if verify_runs else None,
        last_full_verify=next((run for run in verify_runs if run.scope == "full"), None),
        failed_checks=[name for (name,) in failed_checks],
    )
