"""Received payments per hour and classification, aggregated outside the settlement path."""

from datetime import datetime, timedelta
from typing import Annotated, get_args

from pydantic import Field

from ledgerhook.processor.infrastructure.api.fields import Body, Page, View
from ledgerhook.processor.infrastructure.api.request import Request
from ledgerhook.processor.infrastructure.api.routing import route
from ledgerhook.processor.infrastructure.maintenance_tasks import define_maintenance_task
from ledgerhook.processor.infrastructure.services import Services
from ledgerhook.processor.money_movement.records.payments import Classification
from ledgerhook.sql import load_queries

_CLASSIFICATIONS = get_args(Classification)
_MAX_HOURS = 31 * 24
_COMMIT_MARGIN = timedelta(seconds=30)
"""A row's timestamp is its batch's start time, so recent rows are skipped until batches commit."""
_MAX_AGGREGATION_RANGE = timedelta(hours=6)
_MAX_UNAGGREGATED_RANGE = timedelta(minutes=15)


class ActivityQuery(Body):
    hours: Annotated[int, Field(ge=1, le=_MAX_HOURS)] = 24


class HourView(View):
    hour: datetime
    classification: Classification
    currency: str
    payments: int
    amount_minor: int


@define_maintenance_task(name="count_payments", interval_seconds=15)
async def count_payments(services: Services) -> int:
    db, queries = services.db, load_queries("overview")
    end, payment_count = db.clock() - _COMMIT_MARGIN, 0
    earliest_start = end - timedelta(hours=_MAX_HOURS)
    while True:
        async with db.open_transaction("begin_long_write") as conn:
            await conn.execute(queries["disable_sequential_scans"])
            start = max(
                earliest_start, await conn.fetchval(queries["lock_progress"], earliest_start)
            )
            if start >= end:
                return payment_count
            time_range = (start, min(end, start + _MAX_AGGREGATION_RANGE))
            payment_count += await conn.fetchval(
                queries["count_payments"], *time_range, _CLASSIFICATIONS
            )


@route("GET", "/activity", "read", name="list_activity")
async def list_activity(request: Request, query: ActivityQuery) -> Page[HourView]:
    """Count received payments per hour, by classification and currency."""
    now = request.db.clock()
    start = now.replace(minute=0, second=0, microsecond=0) - timedelta(hours=query.hours - 1)
    async with request.db.open_transaction("begin_lookup") as conn:
        sql = load_queries("overview")["list_activity"]
        rows = await conn.fetch(sql, start, now - _MAX_UNAGGREGATED_RANGE, _CLASSIFICATIONS)
    return Page(data=[HourView(**row) for row in rows])
