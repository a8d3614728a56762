"""Writes a batch's changes in one statement, with parameters grouped by column."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache, lru_cache
from itertools import count
from operator import attrgetter
from typing import Any, Literal

from ledgerhook.processor.infrastructure.db.identity_map import (
    IdentityMap,
    JournalEntry,
    NetChanges,
    compute_net_changes,
)
from ledgerhook.processor.infrastructure.db.parameters import (
    FIRST_PARAMETER_NUMBER,
    PARAMETERS_PER_COLUMN,
    TYPES_SQL,
    Parameters,
    build_any_sql,
    build_array_sql,
    build_value_sql,
)
from ledgerhook.processor.infrastructure.db.pool import Connection
from ledgerhook.processor.infrastructure.db.rows import Column, Row, get_columns

WriteOperation = Literal["delete", "update", "insert"]
type WriteTarget = tuple[WriteOperation, type[Row]]
# In this order, a unique key is released before another row takes it.
_OPERATION_ORDER: tuple[WriteOperation, ...] = ("delete", "update", "insert")


class LostWriteError(Exception):
    """A statement affected a different number of rows than the batch passed to it."""


async def write_changes(conn: Connection, identity_map: IdentityMap) -> None:
    """Write the changes in `identity_map`: each row once per statement, with absolute values."""
    for net_changes in (
        map(compute_net_changes, _split_journal(identity_map))
        if identity_map.statement_boundaries
        else [identity_map.get_net_changes()]
    ):
        await write_rows(conn, _group_rows_by_target(net_changes))


async def write_rows(conn: Connection, rows: dict[WriteTarget, list[Row]]) -> None:
    if not rows:
        return
    targets = tuple(
        sorted(rows, key=lambda target: (_OPERATION_ORDER.index(target[0]), target[1].table))
    )
    counts = await conn.fetchrow(_build_statement(targets), *_build_parameters(targets, rows))
    # Inserts are not counted: a conflicting row raises, unless its type sets `on_conflict`.
    for (operation, row_type), row_count in zip(targets, counts or (), strict=False):
        if row_count != len(rows[operation, row_type]):
            raise LostWriteError(
                f"{operation} on {row_type.table} affected {row_count} rows,"
                f" expected {len(rows[operation, row_type])}"
            )


def _split_journal(identity_map: IdentityMap) -> list[list[JournalEntry]]:
    """Split the journal into statements. A boundary moves that row's change to its next one."""
    statements: defaultdict[int, list[JournalEntry]] = defaultdict(list)
    statement_index_by_row: dict[tuple[type[Row], Any], int] = {}
    for index, change in enumerate(identity_map.journal):
        identity = change[:2]
        is_boundary = (
            index in identity_map.statement_boundaries and identity in statement_index_by_row
        )
        statement_index_by_row[identity] = statement_index_by_row.get(identity, 0) + is_boundary
        statements[statement_index_by_row[identity]].append(change)
    return list(statements.values())


def _group_rows_by_target(net_changes: NetChanges) -> dict[WriteTarget, list[Row]]:
    rows_by_target: dict[WriteTarget, list[Any]] = {}
    for row_type, changes in net_changes.items():
        if row_type.table:
            deleted_rows, updated_rows, inserted_rows = (
                rows_by_target.setdefault((operation, row_type), [])
                for operation in _OPERATION_ORDER
            )
            for old_row, new_row in changes.values():
                if new_row is not None:
                    (inserted_rows if old_row is None else updated_rows).append(new_row)
                elif old_row is not None:
                    deleted_rows.append(old_row)
    return {target: rows for target, rows in rows_by_target.items() if rows}


@cache
def _get_written_columns(operation: WriteOperation, row_type: type[Row]) -> list[Column]:
    columns = get_columns(row_type)
    if operation == "insert":
        return list(columns.values())
    names = [
        row_type.key or "",
        *(sorted(row_type.updatable_columns) if operation == "update" else ()),
    ]
    return [columns[name] for name in names]


def _build_parameters(
    targets: Sequence[WriteTarget], rows: dict[WriteTarget, list[Row]]
) -> Parameters:
    parameters = Parameters()
    for target in targets:
        for index, column in enumerate(_get_written_columns(*target)):
            values = list(map(attrgetter(column.name), rows[target]))
            if column.encode:
                values = list(map(column.encode, values))
            # The first column is always an array, because it determines the row count.
            parameters.add(column, values, force_array=index == 0)
    return parameters


@lru_cache(maxsize=512)
def _build_statement(targets: tuple[WriteTarget, ...]) -> str:
    """Build the statement for `targets`, which selects the row count of each delete and update.

    Selecting the counts makes PostgreSQL execute those clauses before the inserts.
    """
    clauses, counts, first_parameter = [], [], FIRST_PARAMETER_NUMBER
    for number, (operation, row_type) in enumerate(targets):
        clause = _build_clause(operation, row_type, first_parameter)
        if operation != "insert":
            clause += " RETURNING 1"
            counts.append(f"(SELECT count(*) FROM w{number})")
        clauses.append(f"w{number} AS ({clause})")
        first_parameter += PARAMETERS_PER_COLUMN * len(_get_written_columns(operation, row_type))
    return f"WITH {', '.join([TYPES_SQL, *clauses])} SELECT {', '.join(counts)}"


def _build_clause(operation: WriteOperation, row_type: type[Row], first_parameter: int) -> str:
    columns = _get_written_columns(operation, row_type)
    names = ", ".join(column.name for column in columns)
    numbered_columns = list(zip(columns, count(first_parameter, PARAMETERS_PER_COLUMN)))
    arrays = ", ".join(
        f"unnest({build_array_sql(*numbered_column)})" for numbered_column in numbered_columns
    )
    input_sql, values = (
        f"(SELECT {arrays}) input_rows({names})",
        [build_value_sql(*numbered_column) for numbered_column in numbered_columns],
    )
    if operation == "insert":
        conflict_clause = f" ON CONFLICT {row_type.on_conflict}" if row_type.on_conflict else ""
        select_list = ", ".join(values)
        return (
            f"INSERT INTO {row_type.table} ({names})"
            f" SELECT {select_list} FROM {input_sql}{conflict_clause}"
        )
    if operation == "delete":
        return f"DELETE FROM {row_type.table} WHERE {build_any_sql(*numbered_columns[0])}"
    join_condition = f"t.{row_type.key} = {values[0]}"
    assignments = ", ".join(
        f"{column.name} = {value}" for column, value in zip(columns[1:], values[1:], strict=True)
    )
    return f"UPDATE {row_type.table} t SET {assignments} FROM {input_sql} WHERE {join_condition}"
