"""A row is an immutable struct whose fields are its table's columns."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from types import NoneType, UnionType
from typing import (
    Any,
    ClassVar,
    Literal,
    Union,
    get_args,
    get_origin,
    get_type_hints,
)

import msgspec


class Row(msgspec.Struct, frozen=True, gc=False):
    table: ClassVar[str]
    resource_name: ClassVar[str] = "record"
    """The prefix of the public error code `<resource_name>_not_found`."""
    key: ClassVar[str | None] = "id"
    """The primary key column; None for append-only rows."""
    updatable_columns: ClassVar[frozenset[str]] = frozenset()
    """The columns that may be updated."""
    on_conflict: ClassVar[str] = ""
    row_locked: ClassVar[bool] = False
    """Whether rows are loaded `FOR UPDATE`, because no advisory lock protects them."""
    encrypted_columns: ClassVar[tuple[str, ...]] = ()
    """The columns that are encrypted with the row's primary key as associated data."""

    def get_lock_name(self) -> str | None:
        """Return the name of the advisory lock under which the row is read and written."""
        return None


class CustomerRow(Row, frozen=True, gc=False):
    """A row with a `customer_id`, protected by that customer's lock."""

    def get_lock_name(self) -> str | None:
        return get_customer_lock_name(self.customer_id)  # type: ignore[attr-defined]


def get_customer_lock_name(customer_id: str) -> str:
    return "customer:" + customer_id


@dataclass(frozen=True)
class Column:
    name: str
    type: str
    cast: str = ""
    encode: Callable[[Any], Any] | None = None


def _encode_json(value: Any) -> str | None:
    return None if value is None else msgspec.json.encode(value).decode()


_SQL_TYPES = {
    str: "text",
    int: "bigint",
    float: "float8",
    bool: "boolean",
    bytes: "bytea",
    datetime: "timestamptz",
}


def _build_column(name: str, type_hint: Any) -> Column:
    if get_origin(type_hint) in (Union, UnionType):
        (type_hint,) = (option for option in get_args(type_hint) if option is not NoneType)
    if get_origin(type_hint) in (dict, list):
        return Column(name, "text", "::jsonb", _encode_json)
    return Column(name, _SQL_TYPES[str if get_origin(type_hint) is Literal else type_hint])


@cache
def get_columns(row_type: type[Row]) -> dict[str, Column]:
    type_hints = get_type_hints(row_type)
    return {name: _build_column(name, type_hints[name]) for name in row_type.__struct_fields__}


@cache
def build_select_list(row_type: type[Row]) -> str:
    """Return the columns of `row_type` in field order, qualified with the table alias `t`."""
    return ", ".join(f"t.{name}" for name in row_type.__struct_fields__)
