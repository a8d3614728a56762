"""Encodes a column of values as statement parameters.

Encoding array elements is the most expensive part of a write, so two cases avoid it. A column whose
values are all equal, as most are, is sent as one scalar. Any other text column is sent as one
string, joined by a delimiter that is random for each statement, so that no value can contain it.
"""

import secrets
from typing import Any

from ledgerhook.processor.infrastructure.db.rows import Column

FIRST_PARAMETER_NUMBER, PARAMETERS_PER_COLUMN = 3, 2
TYPES_SQL = "markers AS (SELECT $1::text, $2::text)"
"""Types `$1` (the delimiter) and `$2` (the null marker), even if a statement has no text column."""


class Parameters(list[Any]):
    def __init__(self) -> None:
        # "|" occurs only at the start, so no suffix of a value can combine into a false delimiter.
        self._delimiter, self._null_marker = (
            "|" + secrets.token_urlsafe(9),
            secrets.token_urlsafe(9),
        )
        super().__init__((self._delimiter, self._null_marker))

    def add(self, column: Column, values: list[Any], *, force_array: bool) -> None:
        if not force_array and values[0] == values[-1] and values.count(values[0]) == len(values):
            self += values[0], None
        elif column.type == "text":
            texts = [self._null_marker if value is None else value for value in values]
            # The leading delimiter keeps `[""]` from encoding as "", which splits into no elements.
            self += None, self._delimiter + self._delimiter.join(texts)
        else:
            self += None, values


def build_array_sql(column: Column, number: int) -> str:
    """Return the SQL array of `column`, whose parameters start at `number`; null for a scalar."""
    if column.type == "text":
        return f"(string_to_array(${number + 1}::text, $1::text, $2::text))[2:]"
    return f"${number + 1}::{column.type}[]"


def build_value_sql(column: Column, number: int) -> str:
    """Return the SQL for one row's value, given `build_array_sql` unnested as `input_rows`."""
    return f"coalesce(${number}::{column.type}, input_rows.{column.name}){column.cast}"


def build_any_sql(column: Column, number: int) -> str:
    """Return a condition that matches any value. Unlike a join, it always uses the index."""
    return f"{column.name} = ANY({build_array_sql(column, number)} || ${number}::{column.type})"
