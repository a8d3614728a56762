"""CSV that is safe to open in a spreadsheet."""

import csv
import io
from collections.abc import Iterable, Sequence
from datetime import datetime

# Without it, Excel decodes the file with the system code page instead of UTF-8.
BYTE_ORDER_MARK = "\ufeff".encode()


def encode_csv_rows(rows: Iterable[Iterable[object]]) -> bytes:
    buffer, columns = io.StringIO(), map(_format_column, zip(*rows, strict=True))
    # All text is quoted, so a semicolon does not split a cell in locales where it is the separator.
    csv.writer(buffer, quoting=csv.QUOTE_NONNUMERIC).writerows(zip(*columns, strict=True))
    return buffer.getvalue().encode()


def _format_column(column: Sequence[object]) -> Iterable[object]:
    """Format the cells of `column`. Values repeat, so each distinct value is formatted once."""
    replacements = {
        value: cell for value in set(column) if (cell := _format_cell(value)) is not value
    }
    return map(replacements.get, column, column, strict=True) if replacements else column


def _format_cell(value: object) -> object:
    if isinstance(value, datetime):
        return value.isoformat()
    if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@", "'")):
        # Prevents evaluation as a formula. An apostrophe is escaped too, so values stay distinct.
        return "'" + value
    return value
