"""Cursor pagination with filters, newest first."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Annotated, Any

from pydantic import BaseModel, Field

from ledgerhook.processor.base.ids import get_id_lower_bound
from ledgerhook.processor.infrastructure.api.fields import Body, Page, Reference, Timestamp
from ledgerhook.processor.infrastructure.db.database import Database
from ledgerhook.processor.infrastructure.db.rows import Row, build_select_list
from ledgerhook.processor.infrastructure.db.unit_of_work import UnitOfWork

Limit = Annotated[int, Field(ge=1, le=500)]


class PageQuery(Body):
    """Each field that a subclass adds is a filter on the column of that name."""

    limit: Limit = 50
    cursor: Reference | None = None


class DatedQuery(PageQuery):
    created_from: Timestamp | None = Field(None, description="At or after this time.")
    created_before: Timestamp | None = None


async def list_page[R: Row, V: BaseModel](
    db: Database,
    row_type: type[R],
    query: PageQuery,
    build_view: Callable[[UnitOfWork, R], V],
    *,
    id_prefix: str = "",
    sort_by_created_at: bool = False,
    conditions: Mapping[str, str] | None = None,
    **fixed_filters: Any,
) -> Page[V]:
    """Return one page of `row_type`, whose table has the alias `t`.

    `conditions` gives the SQL, with `{}` for the value, of filters that are not plain equality.
    `fixed_filters` adds filters that do not come from `query`. A `DatedQuery` needs `id_prefix`,
    or `sort_by_created_at` if the ids do not sort by time.
    """
    filters = {**query.model_dump(exclude_none=True, exclude={"limit"}), **fixed_filters}
    if sort_by_created_at:
        date_column, sort_columns = "created_at", ["t.created_at", "t.id"]
        cursor_value = f"((SELECT created_at FROM {row_type.table} WHERE id = {{}}), {{}})"
    else:
        date_column, sort_columns, cursor_value = "id", [f"t.{row_type.key}"], "{}"
        for name in filters.keys() & {"created_from", "created_before"}:
            filters[name] = f"{id_prefix}_{get_id_lower_bound(filters[name])}"
    templates = {
        "cursor": f"({', '.join(sort_columns)}) < {cursor_value}",
        "created_from": f"t.{date_column} >= {{}}",
        "created_before": f"t.{date_column} < {{}}",
        **(conditions or {}),
    }
    where_clauses = [
        templates.get(name, f"t.{name} = {{}}").replace("{}", f"${number}")
        for number, name in enumerate(filters, 1)
    ]
    sql = (
        f"SELECT {build_select_list(row_type)} FROM {row_type.table} t"
        f" WHERE {' AND '.join(where_clauses) or 'true'}"
        f" ORDER BY {' DESC, '.join(sort_columns)} DESC LIMIT {query.limit + 1}"
    )
    async with db.open_transaction("begin_report") as conn:
        rows = [row_type(*record) for record in await conn.fetch(sql, *filters.values())]
        page_rows, uow = rows[: query.limit], db.create_read_only_uow()
        views = await db.read_in_transaction(
            conn, uow, [partial(_build_row_view, build_view, row) for row in page_rows]
        )
    has_more = len(rows) > len(page_rows)
    return Page(
        data=views, next_cursor=getattr(page_rows[-1], row_type.key or "") if has_more else None
    )


def _build_row_view[R: Row, V: BaseModel](
    build_view: Callable[[UnitOfWork, R], V], row: R, uow: UnitOfWork
) -> V:
    return build_view(uow, row)
