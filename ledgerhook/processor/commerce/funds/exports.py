"""CSV export of fund reports, with amounts in major units."""

from collections.abc import AsyncGenerator, Awaitable, Callable
from typing import Any, Literal

from pydantic import BaseModel, Field

from ledgerhook.processor.base.currencies import to_decimal
from ledgerhook.processor.infrastructure.api.download import Download
from ledgerhook.processor.infrastructure.api.fields import Page
from ledgerhook.processor.infrastructure.api.pagination import PageQuery
from ledgerhook.processor.infrastructure.api.spreadsheet import BYTE_ORDER_MARK, encode_csv_rows
from ledgerhook.processor.infrastructure.db.database import Database

_ROWS_PER_CHUNK = 2000


class ExportableQuery(PageQuery):
    format: Literal["json", "csv"] = Field(
        "json", exclude=True, description="`csv` returns every page in one file."
    )


async def build_page_or_download[Q: ExportableQuery, V: BaseModel](
    db: Database,
    query: Q,
    read_page: Callable[[Q], Awaitable[Page[V]]],
    view_type: type[V],
    file_stem: str,
    currency: str | None = None,
) -> Page[V] | Download:
    """Return one page, or a CSV of all pages. `currency` applies to rows without that field."""
    if query.format == "json":
        return await read_page(query)
    # All pages use the same `as_of`, so that the file is consistent under concurrent writes.
    query_overrides = {
        "limit": _ROWS_PER_CHUNK,
        "as_of": getattr(query, "as_of", None) or db.clock(),
    }
    column_names = list(dict.fromkeys([*view_type.model_fields, "currency"]))

    async def generate_chunks() -> AsyncGenerator[bytes]:
        page = await read_page(query.model_copy(update=query_overrides))
        yield BYTE_ORDER_MARK + encode_csv_rows(
            [[name.removesuffix("_minor") for name in column_names]]
        )
        while page.data:
            yield encode_csv_rows(
                _format_cells({"currency": currency, **dict(row)}, column_names)
                for row in page.data
            )
            if not page.next_cursor:
                break
            page = await read_page(
                query.model_copy(update=query_overrides | {"cursor": page.next_cursor})
            )

    return Download(f"{file_stem}.csv", generate_chunks())


def _format_cells(row: dict[str, Any], column_names: list[str]) -> list[object]:
    return [
        to_decimal(row[name], row["currency"]) if name.endswith("_minor") else row[name]
        for name in column_names
    ]
