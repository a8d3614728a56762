"""Creates jobs from committed events and notifications.

A settlement writes only its event, regardless of the number of endpoints. Each consumer has a
cursor, which a fan-out pass advances to the commit watermark.
"""

from datetime import datetime, timedelta
from functools import partial
from weakref import WeakKeyDictionary

from ledgerhook.processor.base.encryption import Cipher
from ledgerhook.processor.base.ids import generate_id
from ledgerhook.processor.infrastructure.db.pool import Connection
from ledgerhook.processor.infrastructure.db.rows import Row
from ledgerhook.processor.infrastructure.db.unit_of_work import Command, UnitOfWork
from ledgerhook.processor.infrastructure.db.watermark import get_commit_watermark
from ledgerhook.processor.infrastructure.maintenance_tasks import define_maintenance_task
from ledgerhook.processor.infrastructure.outbox.events import Event, EventCursor, Notification
from ledgerhook.processor.infrastructure.queues.jobs import Job, build_job_id, enqueue_job
from ledgerhook.processor.infrastructure.queues.queue import (
    Defer,
    ExternalCall,
    Outcome,
    Queue,
    make_noop_command,
)
from ledgerhook.processor.infrastructure.services import Services
from ledgerhook.sql import load_queries

QUEUE, PARTITION = "fan_out", "all"
_BACKLOG_PARTITION = "old_fulfillments"
EVENTS_PER_PAGE = 2_500
_MAX_PAGES = 20
_CONSUMER_CHECK_INTERVAL = timedelta(seconds=1)
_no_consumers_checked_at: WeakKeyDictionary[Cipher, datetime] = WeakKeyDictionary()
"""When each open database was last found to have no consumers. While it has none, a process checks
once per `_CONSUMER_CHECK_INTERVAL` instead of in every batch.
"""


class _NewConsumer(Row, frozen=True, gc=False):
    table = ""
    key = None


def schedule_consumer_fan_out(uow: UnitOfWork) -> None:
    uow.add(_NewConsumer())
    # The delayed pass covers events written by processes that had cached "no consumers".
    for delay in (timedelta(), 2 * _CONSUMER_CHECK_INTERVAL):
        enqueue_job(uow, QUEUE, generate_id("pass"), PARTITION, uow.now + delay)


def add_fulfillment_consumer(uow: UnitOfWork) -> None:
    """Start offering fulfillments, including those whose `order.paid` event has been purged."""
    if uow.get(EventCursor, "fulfillment") is None:
        uow.add(EventCursor("fulfillment", 0))
        enqueue_job(uow, QUEUE, "ord_", _BACKLOG_PARTITION)


async def schedule_fan_out(conn: Connection, uow: UnitOfWork) -> None:
    """Insert a fan-out job for this batch. Each batch has its own row, so none contend for one."""
    checked_at = _no_consumers_checked_at.get(uow.cipher)
    if uow.get_cached_rows(_NewConsumer):
        _no_consumers_checked_at.pop(uow.cipher, None)
        return
    if not uow.get_cached_rows(Event) and not uow.get_cached_rows(Notification):
        return
    if checked_at and checked_at <= uow.now < checked_at + _CONSUMER_CHECK_INTERVAL:
        return
    subject_id = generate_id("pass")
    job = Job(build_job_id(QUEUE, subject_id), QUEUE, PARTITION, subject_id, uow.now)
    sql = load_queries("outbox")["request_fan_out"]
    if await conn.fetchval(sql, job.id, QUEUE, PARTITION, subject_id, uow.now):
        uow.add(job)  # already inserted; added so that the commit notifies a worker
    else:
        _no_consumers_checked_at[uow.cipher] = uow.now


async def run_fan_out(services: Services) -> bool:
    """Enqueue jobs for committed rows, and return whether every consumer is up to date."""
    db, sql = services.db, load_queries("outbox")["coalesce_fan_out_requests"]
    ((has_event_consumers, has_channels),) = await db.run_transaction(
        lambda conn: conn.fetch(sql, db.clock())
    )
    is_event_fan_out_done = not has_event_consumers or await _fan_out_events(services)
    is_notification_fan_out_done = not has_channels or await _fan_out_notifications(services)
    return is_event_fan_out_done and is_notification_fan_out_done


async def _fan_out_events(services: Services) -> bool:
    db, sql = services.db, load_queries("outbox")
    watermark = await get_commit_watermark(db, "events")
    if watermark is None:
        return False

    async def fan_out_page(conn: Connection) -> tuple[list[tuple[str, str, bool]], bool]:
        await conn.execute(sql["lock_fan_out"])
        advanced_consumers = [
            (queue, partition, has_new_jobs)
            for name in ("queue_deliveries", "queue_fulfillments")
            for queue, partition, has_new_jobs in await conn.fetch(
                sql[name], watermark, db.clock(), EVENTS_PER_PAGE
            )
        ]
        return advanced_consumers, await conn.fetchval(sql["has_lagging_consumer"], watermark)

    for _ in range(_MAX_PAGES):
        advanced_consumers, has_lagging_consumer = await db.run_transaction(fan_out_page)
        for queue, partition, has_new_jobs in advanced_consumers:
            if has_new_jobs:
                services.notifier.notify_partition(queue, partition)
        if not (has_lagging_consumer and advanced_consumers):
            break
    return not has_lagging_consumer


async def _fan_out_notifications(services: Services) -> bool:
    db = services.db
    watermark = await get_commit_watermark(db, "notices")
    if watermark is None:
        return False

    async def enqueue_channel_jobs(conn: Connection) -> list[str]:
        await conn.execute(load_queries("outbox")["lock_fan_out"])
        advanced_channels = await conn.fetch(
            load_queries("outbox")["advance_notification_cursors"], watermark
        )
        names = [name for (name,) in advanced_channels]
        await conn.execute(
            load_queries("jobs")["insert_missing_jobs"], "notices", names, db.clock()
        )
        return names

    for name in await db.run_transaction(enqueue_channel_jobs):
        services.notifier.notify_partition("notices", name)
    return True


async def _run_fan_out_job(services: Services) -> Command[Outcome]:
    return make_noop_command(None if await run_fan_out(services) else Defer(0.1))


async def _enqueue_old_fulfillments(after_order_id: str, services: Services) -> Command[Outcome]:
    db, sql = services.db, load_queries("outbox")["queue_old_fulfillments"]
    last_order_id = await db.run_transaction(
        lambda conn: conn.fetchval(sql, after_order_id, db.clock(), EVENTS_PER_PAGE)
    )
    if last_order_id is None:
        return make_noop_command(None)
    return lambda uow: enqueue_job(uow, QUEUE, last_order_id, _BACKLOG_PARTITION)


def _handle_fan_out_job(_uow: UnitOfWork, job: Job) -> ExternalCall:
    if job.lane == _BACKLOG_PARTITION:
        return ExternalCall(partial(_enqueue_old_fulfillments, job.subject_id))
    return ExternalCall(_run_fan_out_job)


FAN_OUT_QUEUE = Queue(QUEUE, _handle_fan_out_job, [1] * 1000, calls_per_partition=1)


@define_maintenance_task(name="catch_up_listeners", interval_seconds=30)
async def fan_out_to_lagging_consumers(services: Services) -> int:
    """Fan out events that have no fan-out job, such as those restored from a backup."""
    if not await run_fan_out(services):
        await services.db.commit_command(lambda uow: enqueue_job(uow, QUEUE, "behind", PARTITION))
    return 0
