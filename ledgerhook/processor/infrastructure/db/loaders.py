"""The loaders through which a command reads stored state. Each loads many keys per statement."""

from collections.abc import Callable, Mapping
from functools import cache, cached_property
from operator import attrgetter
from typing import Any

from ledgerhook.processor.infrastructure.db.rows import (
    CustomerRow,
    Row,
    build_select_list,
    get_columns,
    get_customer_lock_name,
)

type LockNameFunction = Callable[[Any], str]


class Index[R: Row]:
    """Loads rows by the values of `column_names`; the key is a tuple if there are several.

    `where` filters the loaded rows; `predicate` is the same filter for rows changed in the batch.
    `order_by` and `limit` load only the first rows of a key; rows changed in the batch are added.

    A loaded row is protected by its own lock. Exactly one argument declares what protects
    against a row that another transaction inserts after the lookup:

    - `get_lock_name` returns the lock to acquire before a key is loaded. It defaults to the
      customer's lock when the first column is `customer_id`.
    - `parent` is the row type whose primary key is the key. A write loads the key only after
      that row, and so under that row's lock.
    - `unique` names the unique index that rejects a write based on an outdated result.
    - `unprotected` gives the reason why an outdated result is harmless.
    """

    is_primary = False

    def __init__(
        self,
        row_type: type[R],
        *column_names: str,
        where: str = "true",
        predicate: Callable[[R], bool] | None = None,
        order_by: str = "",
        limit: int | None = None,
        get_lock_name: LockNameFunction | None = None,
        parent: type[Row] | None = None,
        unique: str | None = None,
        unprotected: str | None = None,
    ) -> None:
        self.row_type = row_type
        self.column_names = column_names
        self.where = where
        self.predicate = predicate
        self._limit_clause = f" ORDER BY {order_by} LIMIT {limit}" if limit else ""
        self.get_key: Callable[[R], Any] = attrgetter(*column_names)
        is_keyed_by_customer = (
            issubclass(row_type, CustomerRow) and column_names[0] == "customer_id"
        )
        self.get_lock_name = get_lock_name or (
            get_lock_name_for_customer_key if is_keyed_by_customer else None
        )
        self.parent = parent
        self.unique = unique
        if sum(map(bool, (self.get_lock_name, parent, unique, unprotected))) != 1:
            raise TypeError(
                f"the index on {row_type.table} {column_names} needs exactly one of"
                " get_lock_name, parent, unique and unprotected"
            )

    @cached_property
    def sql(self) -> str:
        return self._build_select(build_select_list(self.row_type))

    @cached_property
    def locks_sql(self) -> str:
        """The query for the lock name of each matching row's customer."""
        return self._build_select(f"'{get_customer_lock_name('')}' || t.customer_id")

    def _build_select(self, select_list: str) -> str:
        types = (get_columns(self.row_type)[name].type for name in self.column_names)
        arrays = ", ".join(f"${number}::{type}[]" for number, type in enumerate(types, 1))
        aliases = ", ".join(self.column_names)
        conditions = " AND ".join(f"t.{name} = requested.{name}" for name in self.column_names)
        # OFFSET 0 forces one index probe per key, regardless of the planner's row estimates.
        return (
            f"SELECT matches.* FROM unnest({arrays}) requested({aliases}), LATERAL ("
            f"SELECT {select_list} FROM {self.row_type.table} t"
            f" WHERE {conditions} AND ({self.where}){self._limit_clause} OFFSET 0) matches"
        )


@cache
def get_primary_index[R: Row](row_type: type[R]) -> Index[R]:
    assert row_type.key is not None
    is_keyed_by_customer = issubclass(row_type, CustomerRow) and row_type.key == "customer_id"
    index = Index(
        row_type, row_type.key, unique=None if is_keyed_by_customer else f"{row_type.table}_pkey"
    )
    index.is_primary = True
    return index


class SumQuery:
    """A sum computed in SQL and updated in memory with the batch's own writes.

    `sql` takes one array per key component and returns the components, then the sum.
    `row_contributions` maps a row type to a function that returns a row's `(key, amount)`, or None.
    """

    is_primary = False
    parent = None

    def __init__(
        self,
        sql: str,
        row_contributions: Mapping[type[Row], Callable[[Any], tuple[Any, int] | None]],
        get_lock_name: LockNameFunction | None,
    ) -> None:
        self.sql = sql
        self.row_contributions = row_contributions
        self.get_lock_name = get_lock_name


def get_lock_name_for_customer_key(key: Any) -> str:
    """Return the customer lock name for `key`, which is or starts with a customer id."""
    return get_customer_lock_name(key[0] if isinstance(key, tuple) else key)


type Loader = Index[Any] | SumQuery
