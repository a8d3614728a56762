"""Verification of every invariant against the stored rows.

Each statement in `sql/checks/` returns the rows that violate one invariant. A statement that takes
`$1` reads only ids from that lower bound (see `get_id_lower_bound`); the empty string selects all
rows. It applies the bound to every joined table, and reads older rows through a subquery.
"""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from typing import Any

from ledgerhook.processor.base.ids import get_id_lower_bound
from ledgerhook.processor.infrastructure.db.database import Database
from ledgerhook.sql import SQL_DIRECTORY, load_queries, load_statements

_MAX_EXAMPLES = 5
_TIMEOUT_SECONDS = 3600


@dataclass(frozen=True)
class CheckFailure:
    check: str
    examples: list[dict[str, Any]]


@cache
def load_checks() -> dict[str, str]:
    paths = sorted((SQL_DIRECTORY / "checks").glob("*.sql"))
    return {name: sql for path in paths for name, sql in load_statements(path).items()}


async def run_checks(
    db: Database, since: datetime | None = None, check_names: Collection[str] | None = None
) -> list[CheckFailure]:
    """Run the checks on one snapshot. With `since`, skip those that take no id lower bound."""
    failures = []
    async with db.open_transaction("begin_report") as conn:
        if since:
            await conn.execute(load_queries("db")["configure_range_joins"])
        for name, sql in load_checks().items():
            if (since and "$1" not in sql) or (check_names is not None and name not in check_names):
                continue
            bound_arguments = [get_id_lower_bound(since) if since else ""] if "$1" in sql else []
            # MATERIALIZED makes the planner optimize for a full scan with no matches, not for
            # LIMIT.
            limited_sql = (
                f"WITH violations AS MATERIALIZED ({sql})"
                f" SELECT * FROM violations LIMIT {_MAX_EXAMPLES}"
            )
            if rows := await conn.fetch(limited_sql, *bound_arguments, timeout=_TIMEOUT_SECONDS):
                failures.append(CheckFailure(name, [dict(row) for row in rows]))
    return failures
