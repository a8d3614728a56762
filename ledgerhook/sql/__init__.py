"""The schema, the named queries and the checks that `verify` runs."""

import logging
from functools import cache
from pathlib import Path

import aiosql

SQL_DIRECTORY = Path(__file__).parent
# aiosql warns about each non-SELECT statement, which matters only if aiosql executes it.
logging.getLogger("aiosql").setLevel(logging.ERROR)


def load_statements(path: Path) -> dict[str, str]:
    """Return the statements in `path`, keyed by the name in their `-- name:` line."""
    queries = aiosql.from_path(path, "asyncpg", mandatory_parameters=False)
    names = (name for name in queries.available_queries if not name.endswith("_cursor"))
    return {name: getattr(queries, name).sql for name in names}


@cache
def load_queries(file_stem: str) -> dict[str, str]:
    return load_statements(SQL_DIRECTORY / "queries" / f"{file_stem}.sql")
