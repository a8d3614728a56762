"""Streaming ledger export from one snapshot."""

from collections.abc import AsyncGenerator, Callable, Iterable
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from ledgerhook.processor.accounting.export.beancount import BeancountFormatter
from ledgerhook.processor.base.currencies import to_decimal
from ledgerhook.processor.infrastructure.api.fields import (
    Body,
    CaseInsensitive,
    Currency,
    Timestamp,
)
from ledgerhook.processor.infrastructure.api.spreadsheet import BYTE_ORDER_MARK, encode_csv_rows
from ledgerhook.processor.infrastructure.db.cursors import open_cursor
from ledgerhook.processor.infrastructure.db.database import Database
from ledgerhook.processor.infrastructure.db.pool import Connection
from ledgerhook.sql import load_queries

_TIMEOUT_SECONDS = 3600
_TIMESTAMP_RESOLUTION = timedelta(microseconds=1)
_CSV_COLUMNS = (
    *("transaction_id", "posted_at", "occurred_at", "type", "reference_type", "reference_id"),
    *("compensates_id", "reason", "account_type", "account_name", "customer_id", "currency"),
    *("amount_minor", "amount"),
)
type ProgressCallback = Callable[[int, int], object]
"""Called with the number of entries written and the total number of entries."""


class ExportQuery(Body):
    format: Annotated[Literal["csv", "beancount"], CaseInsensitive] = "csv"
    since: Timestamp | None = Field(None, description="Minimum posting time, inclusive.")
    until: Timestamp | None = Field(None, description="Maximum posting time, exclusive.")
    currency: Currency | None = None

    @model_validator(mode="after")
    def _validate_time_range(self) -> Self:
        if self.since and self.until and self.since >= self.until:
            raise ValueError("since must be before until")
        return self


async def export_ledger(
    db: Database, query: ExportQuery, on_progress: ProgressCallback
) -> AsyncGenerator[bytes]:
    since = query.since or datetime(1970, 1, 1, tzinfo=UTC)
    until = query.until or datetime(9000, 1, 1, tzinfo=UTC)
    queries, filter_arguments, formatter = (
        load_queries("export"),
        (since, until, query.currency),
        BeancountFormatter(),
    )
    async with db.open_transaction("begin_report") as conn:
        total_count = await conn.fetchval(
            queries["count_entries"], *filter_arguments, timeout=_TIMEOUT_SECONDS
        )
        if query.format == "csv":
            yield BYTE_ORDER_MARK + encode_csv_rows([_CSV_COLUMNS])
        else:
            yield _encode_lines(
                formatter.format_opening_balances(
                    since.date(), await _fetch_balances(conn, since, query.currency)
                )
            )
        written_count = 0
        async with open_cursor(conn, queries["list_entries"], *filter_arguments) as pages:
            async for rows in pages:
                yield (
                    _encode_csv_entries(rows)
                    if query.format == "csv"
                    else _encode_lines(formatter.format_entries(rows))
                )
                written_count += len(rows)
                on_progress(written_count, total_count)
        if query.format == "beancount":
            yield _encode_lines(
                formatter.format_closing_balances(
                    await _fetch_balances(conn, until, query.currency)
                )
            )


async def _fetch_balances(conn: Connection, cutoff: datetime, currency: str | None) -> list[Any]:
    sql = load_queries("ledger")["sum_accounts_at"]
    rows = await conn.fetch(sql, cutoff - _TIMESTAMP_RESOLUTION, timeout=_TIMEOUT_SECONDS)
    return [row for row in rows if currency in (None, row["currency"])]


def _encode_csv_entries(rows: Iterable[Any]) -> bytes:
    return encode_csv_rows((*row, to_decimal(row["amount_minor"], row["currency"])) for row in rows)


def _encode_lines(lines: Iterable[str]) -> bytes:
    return "".join(f"{line}\n" for line in lines).encode()
