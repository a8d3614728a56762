"""Replays the dead letters that match a filter, each as the `retry` action of its case does."""

import asyncio
from collections import Counter
from functools import partial
from itertools import batched
from typing import Annotated, NamedTuple

from pydantic import AfterValidator, Field

from ledgerhook.processor.infrastructure.api.fields import (
    Body,
    Name,
    Reference,
    Text,
    Timestamp,
    View,
)
from ledgerhook.processor.infrastructure.api.request import Request, build_field_error
from ledgerhook.processor.infrastructure.api.routing import route
from ledgerhook.processor.infrastructure.db.batcher import MAX_BATCH_SIZE
from ledgerhook.processor.infrastructure.db.database import Database
from ledgerhook.processor.infrastructure.db.unit_of_work import UnitOfWork
from ledgerhook.processor.infrastructure.outbox.endpoints import Endpoint
from ledgerhook.processor.infrastructure.queues.jobs import Job, enqueue_job
from ledgerhook.processor.infrastructure.queues.queue import QUEUES
from ledgerhook.processor.money_movement.case_resolution.dead_letters import find_dead_letter_case
from ledgerhook.processor.money_movement.cases.lifecycle import resolve_case
from ledgerhook.processor.money_movement.refunds.restore_checks import (
    BULK_REPLAY_RESOLUTION,
    MAY_BE_PAID,
)
from ledgerhook.processor.providers.registry import Provider
from ledgerhook.sql import load_queries

PAGE_SIZE = 5_000


def _validate_queue(name: str) -> str:
    if (queue := name.replace("-", "_")) not in QUEUES:
        raise ValueError(f"must be one of {', '.join(sorted(QUEUES))}")
    return queue


class ReplayRequest(Body):
    queue: Annotated[Name, AfterValidator(_validate_queue)] | None = None
    provider: Name | None = None
    endpoint: Name | None = None
    reason_contains: Text | None = Field(None, description="In any letter case.")
    since: Timestamp | None = Field(None, description="Dead-lettered at or after this time.")
    until: Timestamp | None = Field(None, description="Dead-lettered before this time.")
    dry_run: bool = False
    note: Text | None = Field(None, description="For the audit log and each resolved case.")
    cursor: Reference | None = None


class ReplayGroupView(View):
    queue: str
    partition: str = Field(description="The provider or endpoint, if the queue has one.")
    reason: str | None
    replayed: int
    skipped: int = Field(
        description="Refunds that may have been paid, and jobs that another request handled first."
    )


class ReplayView(View):
    dry_run: bool
    replayed: int = Field(description="In a dry run, how many would be replayed.")
    skipped: int
    groups: list[ReplayGroupView]
    next_cursor: str | None = Field(
        description=f"Set if more than {PAGE_SIZE:,} match: repeat the request with it as `cursor`."
    )


class _DeadLetter(NamedTuple):
    id: str
    queue: str
    partition: str
    reason: str | None


def _is_replayable(reason: str | None) -> bool:
    """Only an operator who has checked at the provider may resend a refund that may be paid."""
    return reason != MAY_BE_PAID.reason


def _replay_job(job_id: str, note: str | None, uow: UnitOfWork) -> bool:
    job = uow.get(Job, job_id)
    if job is None or job.due_at is not None or not _is_replayable(job.reason):
        return False
    enqueue_job(uow, job.queue, job.subject_id, job.lane)
    if case := find_dead_letter_case(uow, job):
        resolve_case(uow, case, BULK_REPLAY_RESOLUTION, note)
    return True


async def _replay_jobs(
    db: Database, dead_letters: list[_DeadLetter], note: str | None
) -> list[bool]:
    """Return for each of `dead_letters` whether it was replayed."""
    results: list[bool] = []
    # Other requests share the batcher, and wait for at most one batch of these.
    for batch in batched(dead_letters, MAX_BATCH_SIZE, strict=False):
        results += await asyncio.gather(
            *(db.commit_command(partial(_replay_job, job.id, note)) for job in batch)
        )
    return results


def _validate_filters(body: ReplayRequest, uow: UnitOfWork) -> None:
    if body.provider and body.endpoint:
        raise build_field_error("endpoint", "cannot be combined with provider")
    if body.since and body.until and body.until <= body.since:
        raise build_field_error("until", "must be later than since")
    if body.provider:
        uow.require_row(Provider, body.provider)
    if body.endpoint:
        uow.require_row(Endpoint, body.endpoint)


def _build_groups(dead_letters: list[_DeadLetter], results: list[bool]) -> list[ReplayGroupView]:
    keys = [(job.queue, job.partition, job.reason) for job in dead_letters]
    counts = Counter(zip(keys, results, strict=True))
    return [
        ReplayGroupView(
            queue=key[0],
            partition=key[1],
            reason=key[2],
            replayed=counts[key, True],
            skipped=counts[key, False],
        )
        for key in dict.fromkeys(keys)
    ]


@route("POST", "/dead-letters/replay", "operator", name="replay_dead_letters")
async def replay_dead_letters(request: Request, body: ReplayRequest) -> ReplayView:
    """Requeue the dead letters that match every given filter, and resolve their cases."""
    if stored_response := await request.get_stored_response():
        return ReplayView.model_validate(stored_response)
    db = request.db
    await db.read_snapshot(partial(_validate_filters, body))
    records = await db.fetch_rows(
        load_queries("dead_letters")["list_dead_letters"],
        *(body.cursor or "", PAGE_SIZE + 1),
        *(body.queue, body.provider, body.endpoint, body.reason_contains, body.since, body.until),
    )
    dead_letters = [_DeadLetter(*record) for record in records[:PAGE_SIZE]]
    if body.dry_run:
        results = [_is_replayable(job.reason) for job in dead_letters]
    else:
        results = await _replay_jobs(db, dead_letters, body.note)
    view = ReplayView(
        dry_run=body.dry_run,
        replayed=results.count(True),
        skipped=results.count(False),
        groups=_build_groups(dead_letters, results),
        next_cursor=dead_letters[-1].id if len(records) > PAGE_SIZE else None,
    )
    return view if body.dry_run else await request.commit_command(lambda _uow: view)
