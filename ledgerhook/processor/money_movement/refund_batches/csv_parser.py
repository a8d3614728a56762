"""Parser for the CSV file of a refund batch."""

import re
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TextIO

from ledgerhook.processor.infrastructure.csv_input import cells
from ledgerhook.processor.infrastructure.csv_input.table import (
    CsvRow,
    ParsedTable,
    TableFormat,
    build_file_error,
    parse_cell,
    read_table,
)
from ledgerhook.processor.money_movement.refund_batches.models import MAX_ITEM_COUNT, TARGET_FIELDS

_AMOUNT_COLUMNS = ("amount", "amount_minor")
_COLUMNS = (*TARGET_FIELDS, *_AMOUNT_COLUMNS, "currency")
_SPREADSHEET_PRECISION_DIGITS = 15


@dataclass(frozen=True)
class BatchFileOptions:
    decimal: cells.DecimalMark | None = None
    currency: str | None = None
    """The currency of the rows that give none."""
    refunds_in_full: bool = False
    """Whether a file without an amount column may have unknown columns."""


@dataclass
class ParsedBatchFile(ParsedTable):
    items: list[dict[str, Any]] = field(default_factory=list)
    line_numbers: list[int] = field(default_factory=list)


def parse_batch_file(file: TextIO, options: BatchFileOptions) -> ParsedBatchFile:
    parsed_file = ParsedBatchFile()

    def add_item(line_number: int, row: CsvRow) -> None:
        parsed_file.items.append(_parse_item(row, options))
        parsed_file.line_numbers.append(line_number)

    validate_header = partial(_validate_header, options)
    table_format = TableFormat(_COLUMNS, TARGET_FIELDS, validate_header, MAX_ITEM_COUNT)
    read_table(file, table_format, parsed_file, add_item)
    parsed_file.errors += _list_rounded_references(parsed_file)
    if not (parsed_file.items or parsed_file.errors):
        raise build_file_error("there are no rows below the header.")
    return parsed_file


def _validate_header(options: BatchFileOptions, column_names: list[str]) -> None:
    amount_columns = set(_AMOUNT_COLUMNS).intersection(column_names)
    if len(amount_columns) > 1:
        raise build_file_error("the header names both amount and amount_minor. Keep one.")
    if "amount" in amount_columns and not (options.currency or "currency" in column_names):
        raise build_file_error(
            "amount is in major units, so it needs the column currency, or --currency."
        )
    unknown_names = [name for name in column_names if name and name not in _COLUMNS]
    # Ignoring a misnamed amount column would refund every row in full.
    if unknown_names and not (amount_columns or options.refunds_in_full):
        raise build_file_error(
            f"if one of the columns {', '.join(unknown_names)} is the amount to refund, name it"
            " amount or amount_minor. To refund each row in full, give --in-full."
        )


def _parse_item(row: CsvRow, options: BatchFileOptions) -> dict[str, Any]:
    target_fields = [name for name in TARGET_FIELDS if row.get(name)]
    if len(target_fields) != 1:
        raise ValueError("needs exactly one of payment_id, order_id and order_reference")
    item: dict[str, Any] = {name: parse_cell(row, name, cells.parse_id) for name in target_fields}
    if row.get("currency"):
        item["currency"] = parse_cell(row, "currency", cells.parse_currency)
    elif options.currency:
        item["currency"] = options.currency
    column = "amount" if "amount" in row else "amount_minor"
    if row.get(column):
        if column == "amount" and "currency" not in item:
            raise ValueError("currency is empty")
        currency = item["currency"] if column == "amount" else None
        parse_value = partial(cells.parse_amount, currency=currency, decimal_mark=options.decimal)
        item["amount_minor"] = parse_cell(row, column, parse_value)
        if not item["amount_minor"]:
            raise ValueError(f"{column} is zero; leave it empty to refund all, or delete the row")
    return item


def _list_rounded_references(parsed_file: ParsedBatchFile) -> list[tuple[int, str]]:
    """Return an error for each long numeric reference, if all have lost their last digits."""
    long_references = {
        line_number: reference
        for line_number, item in zip(parsed_file.line_numbers, parsed_file.items, strict=True)
        if len(reference := item.get("order_reference", "")) > _SPREADSHEET_PRECISION_DIGITS
        and re.fullmatch(r"[1-9][0-9]*", reference)
    }
    if any(text[_SPREADSHEET_PRECISION_DIGITS:].strip("0") for text in long_references.values()):
        return []
    return [
        (line_number, f"order_reference {text!r}: a spreadsheet has rounded it to 15 digits")
        for line_number, text in long_references.items()
    ]
