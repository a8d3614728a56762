"""Request and output helpers for the commands that call the admin API."""

import json
import sys
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import Annotated, Any

import uvloop
from cyclopts import App, Parameter, validators
from rich.console import Console
from rich.table import Column, Table

from ledgerhook.client import ApiError, Ledgerhook, LedgerhookError
from ledgerhook.client.transport import path_of
from ledgerhook.processor.base.currencies import EXPONENTS, format_amount

type Item = dict[str, Any]
JsonOption = Annotated[bool, Parameter(name="--json", help="Print JSON, for scripts.")]
LimitOption = Annotated[
    int, Parameter(validator=validators.Number(gte=1, lte=100_000), help="How many to show.")
]
TimestampOption = Annotated[
    str | None, Parameter(help="A date, or a date and time; UTC by default.")
]
IdempotencyKeyOption = Annotated[
    str | None, Parameter(help="Running it again with this key does nothing more.")
]
_UNLIMITED_WIDTH = 10_000
"""A truncated or wrapped id could not be pasted into the next command."""


def create_command_group(name: str, help: str) -> App:
    return App(name=name, help=help, help_epilogue="Uses LEDGERHOOK_URL and LEDGERHOOK_API_KEY.")


def run_with_client[T](callback: Callable[[Ledgerhook], Awaitable[T]]) -> T:
    async def run_callback() -> T:
        async with Ledgerhook(retries=2) as client:
            return await callback(client)

    try:
        return uvloop.run(run_callback())
    except LedgerhookError as error:
        is_rejected = isinstance(error, ApiError) and error.status < 500
        is_outcome_unknown = error.idempotency_key and not is_rejected
        retry_hint = f". It may have been done; its idempotency key was {error.idempotency_key}"
        sys.exit(f"ledgerhook: {error}{retry_hint if is_outcome_unknown else ''}")


def send_request(method: str, *path: str, as_json: bool, **fields: Any) -> Item:
    """Send one request, and print and return its response."""
    response: Item = run_with_client(
        lambda client: client.request(method, path_of(*path), **fields)
    )
    print_response(response, as_json)
    return response


def print_response(response: Item, as_json: bool) -> None:
    if as_json:
        print(json.dumps(response, indent=2))
    else:
        _print_details(response)


def send_partial_update(
    *path: str, as_json: bool, cleared_fields: Iterable[str] = (), **options: Any
) -> None:
    """PUT the `options` that were given, and null for each of `cleared_fields`."""
    fields = {name: value for name, value in options.items() if value is not None}
    for name in cleared_fields:
        if fields.get(name) is not None:
            sys.exit(f"ledgerhook: {name} cannot be both set and cleared")
        fields[name] = None
    send_request("PUT", *path, as_json=as_json, **fields)


def print_list(collection: str, columns: str, as_json: bool, limit: int, **filters: Any) -> None:
    """Print up to `limit` items of `collection`. `columns` is a space-separated list of fields."""

    async def fetch_items(client: Ledgerhook) -> list[Item]:
        fetched_items = []
        async for item in client.items(path_of(collection), limit=min(limit + 1, 500), **filters):
            fetched_items.append(item)
            if len(fetched_items) > limit:
                break
        return fetched_items

    items = run_with_client(fetch_items)
    if as_json:
        print(json.dumps(items[:limit], indent=2))
    elif items:
        print_table(items[:limit], columns.split())
    else:
        print(f"No {collection.replace('-', ' ')}.")
    if len(items) > limit:
        print(f"There are more than {limit}; raise --limit to see them.", file=sys.stderr)


def _print_details(item: Item) -> None:
    nested_lists = {
        key: value
        for key, value in item.items()
        if value and isinstance(value, list) and isinstance(value[0], dict)
    }
    field_names = [
        name for name, value in item.items() if name not in nested_lists and value not in (None, [])
    ]
    for name in field_names:
        print(f"{_format_heading(name):22} {_format_cell(item, name)}")
    for name, rows in nested_lists.items():
        print(f"\n{name}:")
        # Omit columns that are empty in every row or repeat the value in `item`.
        column_names = [
            key for key in rows[0] if any(row[key] and row[key] != item.get(key) for row in rows)
        ]
        print_table(rows, [key for key in column_names if key not in ("order_id", "payment_id")])


def print_table(items: list[Item], names: Sequence[str]) -> None:
    columns = [
        Column(_format_heading(name), justify="right" if "_minor" in name else "left")
        for name in names
    ]
    table = Table(*columns, box=None, pad_edge=False)
    for item in items:
        table.add_row(*(_format_cell(item, name) for name in names))
    Console(width=_UNLIMITED_WIDTH, markup=False, emoji=False, highlight=False).print(table)


def _format_heading(name: str) -> str:
    return name.removesuffix("_minor").replace("_", " ")


def _format_cell(item: Item, name: str) -> str:
    field_name, _, nested_name = name.partition(".")
    value = item[field_name][nested_name] if nested_name else item[name]
    if value is None:
        return ""
    if name.endswith("_minor") and item.get("currency"):
        if item["currency"] not in EXPONENTS:  # only the server knows a dropped code's exponent
            return f"{value:,} minor units of {item['currency']}"
        return format_amount(value, item["currency"])
    if name.endswith("_at") or name == "timestamp":
        return f"{value[:10]} {value[11:19]}Z"
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    # Escape control characters, so that API input cannot inject terminal escape sequences.
    return text if text.isprintable() else ascii(text)
