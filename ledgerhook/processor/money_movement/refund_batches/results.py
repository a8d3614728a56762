"""A batch's progress and its items' results, which follow the current status of each refund."""

from collections import Counter, defaultdict
from collections.abc import AsyncGenerator, AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager
from dataclasses import fields
from operator import attrgetter
from typing import Any, get_args

from ledgerhook.processor.infrastructure.api.spreadsheet import BYTE_ORDER_MARK, encode_csv_rows
from ledgerhook.processor.infrastructure.db.cursors import open_cursor
from ledgerhook.processor.infrastructure.db.database import Database
from ledgerhook.processor.infrastructure.db.pool import Connection
from ledgerhook.processor.money_movement.refund_batches.models import (
    ItemStatus,
    RefundBatchItemResult,
)
from ledgerhook.processor.money_movement.refund_batches.rows import BatchItem, build_item_range
from ledgerhook.sql import load_queries

_CSV_COLUMNS = [field.name for field in fields(RefundBatchItemResult)]
CSV_HEADER = BYTE_ORDER_MARK + encode_csv_rows([_CSV_COLUMNS])


def build_results_sql(query_name: str) -> str:
    """Return a query over the results of the items whose ids are between $1 and $2."""
    queries = load_queries("refund_batches")
    return queries[query_name].replace("{results}", queries["select_results"])


@asynccontextmanager
async def _open_results_transaction(db: Database) -> AsyncIterator[Connection]:
    async with db.open_transaction("begin_report") as conn:
        await conn.execute(load_queries("db")["configure_range_joins"])
        yield conn


async def fetch_result_rows(db: Database, query_name: str, *arguments: Any) -> list[Any]:
    async with _open_results_transaction(db) as conn:
        return await conn.fetch(build_results_sql(query_name), *arguments)


async def fetch_progress(db: Database, batch_id: str) -> dict[str, Any]:
    return _build_progress(await fetch_result_rows(db, "sum_results", *build_item_range(batch_id)))


async def summarize_preview(chunks: AsyncIterator[list[BatchItem]]) -> dict[str, Any]:
    """Return the fields `item_counts`, `totals` and `items` of a dry run's `RefundBatchView`."""
    sums: defaultdict[tuple[ItemStatus, str | None], list[int]] = defaultdict(lambda: [0, 0, 0])
    listed_results = []
    async for items in chunks:
        for item in items:
            status: ItemStatus = "skipped" if item.state == "skipped" else "pending"
            group_sums = sums[status, item.currency]
            for index, value in enumerate((1, item.amount_minor, item.wallet_minor)):
                group_sums[index] += value
            if item.cause:
                listed_results.append(_build_result(item, status, None))
    progress = _build_progress((*group, *values) for group, values in sums.items())
    return progress | {"items": listed_results}


def _build_progress(groups: Iterable[Sequence[Any]]) -> dict[str, Any]:
    """Return the fields `item_counts` and `totals` of `RefundBatchSummary`."""
    item_counts = dict.fromkeys(get_args(ItemStatus), 0)
    amounts: Counter[str] = Counter()
    wallet_amounts: Counter[str] = Counter()
    for status, currency, item_count, amount_minor, wallet_minor in groups:
        item_counts[status] += item_count
        # A wallet part is credited at once, so it stays if the provider's part does not succeed.
        amounts[currency] += int(
            wallet_minor if status in ("failed", "cancelled") else amount_minor
        )
        wallet_amounts[currency] += int(wallet_minor)
    totals = [
        {"currency": currency, "amount_minor": amount, "wallet_minor": wallet_amounts[currency]}
        for currency, amount in sorted((+amounts).items())
    ]
    return {"item_counts": item_counts, "totals": totals}


def build_stored_result(record: Any) -> RefundBatchItemResult:
    *item_values, status, failure_reason = record
    return _build_result(BatchItem(*item_values), status, failure_reason)


def _build_result(
    item: BatchItem, status: ItemStatus, failure_reason: str | None
) -> RefundBatchItemResult:
    targets = {"payment_id": item.payment_id, "order_id": item.order_id, "order_reference": None}
    targets[item.target_field] = item.target
    return RefundBatchItemResult(
        item.number,
        targets["payment_id"],
        targets["order_id"],
        targets["order_reference"],
        status,
        item.currency,
        item.requested_minor,
        item.amount_minor,
        item.wallet_minor,
        item.cause,
        item.detail,
        item.refund_id,
        failure_reason,
    )


def encode_results(results: Iterable[RefundBatchItemResult]) -> bytes:
    return encode_csv_rows(map(attrgetter(*_CSV_COLUMNS), results))


async def export_results(
    db: Database, batch_id: str, status: ItemStatus | None
) -> AsyncGenerator[bytes]:
    sql, arguments = build_results_sql("list_results"), (*build_item_range(batch_id), status, None)
    async with _open_results_transaction(db) as conn, open_cursor(conn, sql, *arguments) as pages:
        yield CSV_HEADER
        async for records in pages:
            yield encode_results(map(build_stored_result, records))
