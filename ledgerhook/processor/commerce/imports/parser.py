"""Parser for import files. Each error is reported with its line number and cause."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import TextIO

from pydantic import TypeAdapter

from ledgerhook.processor.commerce.imports.items import Balance, Item, Subscription, TrialUse
from ledgerhook.processor.infrastructure.api.fields import Name
from ledgerhook.processor.infrastructure.csv_input import cells
from ledgerhook.processor.infrastructure.csv_input.table import (
    CsvRow,
    ParsedTable,
    TableFormat,
    build_file_error,
    parse_cell,
    read_table,
)

MAX_LINES = 1_000_000
"""Below the header."""
COLUMNS = (
    "customer_id",
    "currency",
    "balance",
    "balance_minor",
    "plan",
    "starts_at",
    "ends_at",
    "trial_used",
)
_validate_name: Callable[[str], str] = TypeAdapter(Name).validate_python


@dataclass(frozen=True)
class ImportOptions:
    decimal: cells.DecimalMark | None = None
    dates: cells.DateOrder | None = None
    promotional: bool = False


@dataclass
class ParsedImport(ParsedTable):
    items: dict[str, tuple[int, Item]] = field(default_factory=dict)
    """The line number and the item, by item key."""


def _validate_header(column_names: list[str]) -> None:
    balance_columns = {"balance", "balance_minor"}.intersection(column_names)
    if len(balance_columns) > 1 or bool(balance_columns) != ("currency" in column_names):
        raise build_file_error(
            "a balance needs the column currency and one of balance and balance_minor."
        )
    if ("plan" in column_names) != ("ends_at" in column_names):
        raise build_file_error("a subscription needs the columns plan and ends_at.")
    if not balance_columns and not {"plan", "trial_used"}.intersection(column_names):
        raise build_file_error(f"there is nothing to import. The columns are {', '.join(COLUMNS)}.")


def parse_import_file(file: TextIO, options: ImportOptions) -> ParsedImport:
    parsed_import = ParsedImport()
    table_format = TableFormat(COLUMNS, ["customer_id"], _validate_header, MAX_LINES)
    read_table(file, table_format, parsed_import, partial(_add_row_items, parsed_import, options))
    return parsed_import


def _add_row_items(
    parsed_import: ParsedImport, options: ImportOptions, line_number: int, row: CsvRow
) -> None:
    for item in _parse_row_items(row, options):
        first_line, first_item = parsed_import.items.setdefault(item.key, (line_number, item))
        if first_item != item:
            raise ValueError(f"gives another {item.item_type} than line {first_line}")


def _parse_row_items(row: CsvRow, options: ImportOptions) -> Iterator[Item]:
    customer_id = parse_cell(row, "customer_id", cells.parse_id)
    column = "balance" if "balance" in row else "balance_minor"
    if row.get(column):
        currency = parse_cell(row, "currency", cells.parse_currency)
        amount_currency = currency if column == "balance" else None
        parse_value = partial(
            cells.parse_amount, currency=amount_currency, decimal_mark=options.decimal
        )
        if amount_minor := parse_cell(row, column, parse_value):
            yield Balance(customer_id, currency, amount_minor, options.promotional)
    if row.get("plan") or row.get("ends_at"):
        parse_date = partial(cells.parse_timestamp, date_order=options.dates)
        starts_at = parse_cell(row, "starts_at", parse_date) if row.get("starts_at") else None
        plan, ends_at = (
            parse_cell(row, "plan", _validate_name),
            parse_cell(row, "ends_at", parse_date),
        )
        if starts_at and starts_at >= ends_at:
            raise ValueError("starts_at is not before ends_at")
        yield Subscription(customer_id, plan, starts_at, ends_at)
    if row.get("trial_used") and parse_cell(row, "trial_used", cells.parse_flag):
        yield TrialUse(customer_id)
