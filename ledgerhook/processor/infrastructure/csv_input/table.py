"""Finds a CSV file's header and delimiter, and reads its rows with their line numbers."""

import csv
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count, islice
from tempfile import SpooledTemporaryFile
from typing import TextIO

from pydantic import ValidationError

from ledgerhook.processor.base.errors import InvalidRequestError

MAX_ROW_CHARACTERS = 1_000_000
_MAX_CELL_CHARACTERS = 1000
"""For the cells that are parsed: the cost of parsing a number or a date is superlinear."""
_SPOOL_MEMORY_BYTES = 16 * 1024 * 1024
_HEADER_SEARCH_LINES = 20
_PATTERN_ERROR_MESSAGES = {
    "currency": "must be a three-letter code such as EUR",
    "plan": "must be a plan's code",
}

type CsvRow = dict[str, str]


@dataclass(frozen=True)
class TableFormat:
    columns: Sequence[str]
    id_columns: Sequence[str]
    """The header is the first line that names one of these."""
    validate_header: Callable[[list[str]], None]
    max_lines: int
    """Below the header."""


@dataclass
class ParsedTable:
    errors: list[tuple[int, str]] = field(default_factory=list)
    """The line number and the cause of each invalid row."""
    ignored_columns: list[str] = field(default_factory=list)


def build_file_error(message: str) -> InvalidRequestError:
    return InvalidRequestError("unusable_file", message)


def read_table(
    file: TextIO,
    table_format: TableFormat,
    result: ParsedTable,
    add_row: Callable[[int, CsvRow], None],
) -> None:
    """Call `add_row` for each nonempty row, and add each `ValueError` to `result.errors`."""
    csv.field_size_limit(MAX_ROW_CHARACTERS)
    lines = _read_lines(file)
    header_line, delimiter, column_names = _find_header(lines, table_format)
    result.ignored_columns = [
        name for name in column_names if name and name not in table_format.columns
    ]
    # The lines are counted before any row is parsed. `file` can be a pipe, so it is read once.
    with SpooledTemporaryFile(_SPOOL_MEMORY_BYTES, "w+", encoding="utf-8", newline="") as spool:
        for line in islice(lines, table_format.max_lines):
            spool.write(line)
        # A spreadsheet also saves the empty rows below its data.
        if any(line.strip(delimiter + " \r\n") for line in lines):
            raise build_file_error(
                f"there are more than {table_format.max_lines:,} lines. Split the file."
            )
        spool.seek(0)
        for line_number, values in _split_rows(spool, header_line, delimiter, result):
            try:
                # An extra cell usually means that an unquoted decimal comma split an amount.
                if len(values) > len(column_names) or any(column_names[len(values) :]):
                    raise ValueError(
                        f"has {len(values)} cells, and the header has {len(column_names)}"
                    )
                add_row(line_number, dict(zip(column_names, values, strict=False)))
            except ValueError as error:
                result.errors.append((line_number, str(error)))


def parse_cell[T](row: CsvRow, column: str, parse_value: Callable[[str], T]) -> T:
    if not (text := row[column]):
        raise ValueError(f"{column} is empty")
    if len(text) > _MAX_CELL_CHARACTERS:
        raise ValueError(f"{column} has more than {_MAX_CELL_CHARACTERS:,} characters")
    try:
        return parse_value(text)
    except ValidationError as validation_error:
        first_error = validation_error.errors()[0]
        message = first_error["msg"].removeprefix("Value error, ")
        if first_error["type"] == "string_pattern_mismatch":
            message = _PATTERN_ERROR_MESSAGES.get(
                column, "must not contain tabs, line breaks or other control characters"
            )
    except ValueError as error:
        message = str(error)
    raise ValueError(f"{column} {text[:60]!r}: {message}")


def _require_row_within_limit(line_number: int, character_count: int) -> None:
    if character_count > MAX_ROW_CHARACTERS:
        raise build_file_error(
            f"line {line_number}: the row has more than {MAX_ROW_CHARACTERS:,} characters."
        )


def _read_lines(file: TextIO) -> Iterator[str]:
    for line_number in count(1):
        if not (line := file.readline(MAX_ROW_CHARACTERS + 1)):
            return
        _require_row_within_limit(line_number, len(line))
        yield line


def _find_header(lines: Iterator[str], table_format: TableFormat) -> tuple[int, str, list[str]]:
    for line_number, line in enumerate(islice(lines, _HEADER_SEARCH_LINES), 1):
        for delimiter in ",;\t|":
            titles = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            column_names = [re.sub(r"[\s-]+", "_", title.strip().lower()) for title in titles]
            if set(table_format.id_columns).intersection(column_names):
                for name in table_format.columns:
                    if column_names.count(name) > 1:
                        raise build_file_error(f"the header names {name} twice.")
                table_format.validate_header(column_names)
                return line_number, delimiter, column_names
    raise build_file_error(
        f"no header names {' or '.join(table_format.id_columns)}."
        f" The columns are {', '.join(table_format.columns)}."
    )


def _split_rows(
    lines: Iterable[str], header_line: int, delimiter: str, result: ParsedTable
) -> Iterator[tuple[int, list[str]]]:
    row_character_count = 0

    def limit_row_length() -> Iterator[str]:
        """Apply the limit to a row whose quoted cells span several lines."""
        nonlocal row_character_count
        for line_number, line in enumerate(lines, header_line + 1):
            row_character_count += len(line)
            _require_row_within_limit(line_number, row_character_count)
            yield line

    rows = csv.reader(limit_row_length(), delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        for row in rows:
            row_character_count = 0
            if any(values := [value.strip() for value in row]):
                yield header_line + rows.line_num, values
    except csv.Error as error:
        result.errors.append((header_line + rows.line_num, f"is not valid CSV: {error}"))
