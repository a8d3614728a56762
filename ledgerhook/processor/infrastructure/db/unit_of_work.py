"""The state that one batch has loaded and changed, as its commands see it.

A command is a synchronous function of a `UnitOfWork`. When it reads a key that is not loaded, it is
rolled back, all keys that the batch requested are locked and loaded together, and it runs again
from the start. So it must have no side effects outside the unit of work, and should request its
keys early.

Outside this package, use only the methods and the constructor's parameters.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from operator import attrgetter
from typing import Any

from msgspec.structs import replace

from ledgerhook.processor.base.encryption import Cipher
from ledgerhook.processor.base.errors import NotFoundError
from ledgerhook.processor.base.ids import generate_id, set_id_identity
from ledgerhook.processor.base.settings import Settings
from ledgerhook.processor.infrastructure.db.identity_map import IdentityMap, JournalEntry
from ledgerhook.processor.infrastructure.db.loaders import (
    Index,
    Loader,
    SumQuery,
    get_primary_index,
)
from ledgerhook.processor.infrastructure.db.rows import Row


class NotLoaded(BaseException):
    """A key must be loaded first. Not an `Exception`, so that commands do not catch it."""


class LockConflict(BaseException):
    """Another transaction holds a lock that the command needs; the command is retried later."""


class LogLine(Row, frozen=True, gc=False):
    table = ""
    key = None

    event: str
    level: str
    fields: dict[str, Any]


class UnitOfWork:
    def __init__(
        self, now: datetime, settings: Settings, cipher: Cipher, *, takes_locks: bool
    ) -> None:
        self.now = now
        self.settings = settings
        self.cipher = cipher
        self.takes_locks = takes_locks
        self.identity_map = IdentityMap()
        self.locks: dict[str, bool] = {}
        """Each lock name that was tried, and whether this batch acquired it."""
        self.pending_locks: set[str] = set()
        self.pending_keys: defaultdict[Loader, set[Any]] = defaultdict(set)
        self.loaded_keys: defaultdict[Loader, dict[Any, bool]] = defaultdict(dict)
        """Each requested key: True if loaded, False if another transaction held its lock."""
        self.pending_load_hooks: list[tuple[type[Row], list[Any]]] = []
        """The loaded rows, by type, whose load hook has not run yet."""
        self._new_ids: set[str] = set()
        self._memoized_values: dict[Any, Any] = {}

    # Prefetching, which saves rounds and never changes a result

    def prefetch_key(self, loader: Loader | type[Row], key: Any) -> None:
        """Request `key` for the next load round, without forcing a round."""
        if isinstance(loader, type):
            if key in self.identity_map.rows[loader]:
                return
            loader = get_primary_index(loader)
        if key not in self.loaded_keys[loader] and not self._is_new_key(key):
            self.pending_keys[loader].add(key)

    def prefetch_keys(self, row_type: type[Row], keys: Iterable[Any]) -> None:
        """Request the primary `keys` of `row_type` for the next load round."""
        loader = get_primary_index(row_type)
        missing_keys = set(keys).difference(
            self.identity_map.rows[row_type], self.loaded_keys[loader], self._new_ids
        )
        if missing_keys:
            self.pending_keys[loader] |= missing_keys

    def prefetch_locks(self, names: Iterable[str]) -> None:
        """Request the locks `names` for the next load round."""
        self.pending_locks.update(names)

    def prefetch_inputs(self, command: Callable[..., object], *arguments: Any) -> None:
        """Run `command` only for the keys that it requests, and discard its writes and errors."""
        savepoint = self.identity_map.create_savepoint()
        with suppress(Exception, NotLoaded, LockConflict):
            command(self, *arguments)
        self.identity_map.rollback_to_savepoint(savepoint)

    def map_items[T, V](self, function: Callable[[T], V], items: Iterable[T]) -> list[V]:
        """Call `function` on each of `items`, with load rounds that all of the calls share.

        A plain loop stops at the first key that is not loaded, and so takes a round per item.
        """
        results, is_incomplete = [], False
        for item in items:
            if is_incomplete:
                self.prefetch_inputs(lambda _uow, item: function(item), item)
                continue
            savepoint = self.identity_map.create_savepoint()
            try:
                results.append(function(item))
            except NotLoaded:
                self.identity_map.rollback_to_savepoint(savepoint)
                is_incomplete = True
        if is_incomplete:
            raise NotLoaded
        return results

    # Reading

    def acquire_lock(self, name: str) -> None:
        is_held = self.locks.get(name)
        if is_held or not self.takes_locks:
            return
        if is_held is False:
            raise LockConflict
        self.pending_locks.add(name)
        raise NotLoaded

    def attach_rows[R: Row](self, row_type: type[R], rows: list[R]) -> None:
        """Make `rows`, which the caller read under their locks, available by primary key."""
        cached_rows = self.identity_map.rows[row_type]
        new_rows = dict(zip(map(attrgetter(row_type.key or ""), rows), rows, strict=True))
        for key in new_rows.keys() & cached_rows.keys():
            del new_rows[key]  # the batch may have changed its version
        cached_rows.update(new_rows)
        if self.takes_locks:
            self.pending_load_hooks.append((row_type, rows))

    def get[R: Row](self, row_type: type[R], key: Any) -> R | None:
        rows: dict[Any, R | None] = self.identity_map.rows[row_type]
        if key in rows:
            return rows[key]
        self._require_loaded_key(get_primary_index(row_type), key)
        return None

    def require_row[R: Row](self, row_type: type[R], key: Any) -> R:
        row = self.get(row_type, key)
        if row is None:
            raise NotFoundError(row_type.resource_name, key)
        return row

    def get_rows[R: Row](self, row_type: type[R], keys: Iterable[Any]) -> list[R]:
        keys = list(keys)
        self.prefetch_keys(row_type, keys)
        return [row for key in keys if (row := self.get(row_type, key)) is not None]

    def find_rows[R: Row](self, index: Index[R], key: Any) -> list[R]:
        """Return the rows of `index` that match `key`, ordered by primary key."""
        self._require_loaded_key(index, key)
        return self.identity_map.find_rows(index, key)

    def find_row[R: Row](self, index: Index[R], key: Any) -> R | None:
        rows = self.find_rows(index, key)
        return rows[0] if rows else None

    def get_sum(self, sum_query: SumQuery, key: Any) -> int:
        self._require_loaded_key(sum_query, key)
        return self.identity_map.get_sum(sum_query, key)

    def get_sums(self, sum_query: SumQuery, key: Any) -> Mapping[Any, int]:
        """Load `key`, and return all loaded sums of a `sum_query` that returns other keys."""
        self._require_loaded_key(sum_query, key)
        return self.identity_map.get_sums(sum_query)

    def memoize_value[T](self, key: Any, compute_value: Callable[[], T]) -> T:
        """Call `compute_value` once per batch and `key`, however often the command runs."""
        if key not in self._memoized_values:
            self._memoized_values[key] = compute_value()
        value: T = self._memoized_values[key]
        return value

    def _require_loaded_key(self, loader: Loader, key: Any) -> None:
        is_loaded = self.loaded_keys[loader].get(key)
        if is_loaded is False:
            raise LockConflict
        if is_loaded is None and not self._is_new_key(key):
            self.pending_keys[loader].add(key)
            if loader.parent and self.takes_locks:
                self.get(loader.parent, key)  # requests the parent's lock, or raises `LockConflict`
            raise NotLoaded

    def _is_new_key(self, key: Any) -> bool:
        if isinstance(key, tuple):
            return not self._new_ids.isdisjoint(key)
        return key in self._new_ids

    # Writing

    def generate_id(self, prefix: str, identity: str | None = None) -> str:
        """Return an id for a new row. No stored row refers to it, so lookups skip the database."""
        new_id = generate_id(prefix)
        return self.register_new_id(set_id_identity(new_id, identity) if identity else new_id)

    def register_new_id(self, new_id: str) -> str:
        """Declare that no stored row refers to `new_id`, and return it."""
        self._new_ids.add(new_id)
        return new_id

    def add[R: Row](self, row: R) -> R:
        if (lock_name := row.get_lock_name()) is not None:
            self.acquire_lock(lock_name)
        row_type = type(row)
        self.identity_map.put_row(
            row_type, getattr(row, row_type.key) if row_type.key else id(row), row
        )
        return row

    def update[R: Row](self, row: R, **changes: Any) -> R:
        """Apply `changes` to the current version of `row`, and return the new version."""
        row_type = type(row)
        key = getattr(row, row_type.key or "")
        current_row: R = self.identity_map.rows[row_type][key]
        if not changes.keys() <= row_type.updatable_columns:
            raise ValueError(
                f"{row_type.table} cannot change {changes.keys() - row_type.updatable_columns}"
            )
        if current_row is not row and any(
            getattr(current_row, name) != getattr(row, name) for name in changes
        ):
            raise ValueError(f"an update of {row_type.table} was computed from an outdated row")
        updated_row = replace(current_row, **changes)
        self.identity_map.put_row(row_type, key, updated_row)
        return updated_row

    def upsert_row[R: Row](self, row: R) -> R:
        """Insert `row`, or copy its updatable columns to the existing row with its key."""
        if (lock_name := row.get_lock_name()) is not None:
            self.acquire_lock(lock_name)
        current_row = self.get(type(row), getattr(row, row.key or ""))
        if current_row is None:
            return self.add(row)
        return self.update(
            current_row, **{name: getattr(row, name) for name in row.updatable_columns}
        )

    def begin_statement(self) -> None:
        """Write the next change in a later statement than that row's changes so far."""
        self.identity_map.statement_boundaries.add(self.identity_map.create_savepoint())

    def delete(self, row: Row) -> None:
        self.identity_map.put_row(type(row), getattr(row, row.key or ""), None)

    def log_on_commit(self, event: str, level: str = "info", **fields: Any) -> None:
        """Log `event` once, and only if the command commits."""
        self.add(LogLine(event, level, fields))

    def open_savepoint(self) -> _Savepoint:
        """Return a context manager that rolls back the block's writes if it raises."""
        return _Savepoint(self.identity_map)

    # Inspecting the batch, without loading anything

    def get_cached_rows[R: Row](self, row_type: type[R]) -> Collection[R]:
        """Return the loaded and added rows of `row_type`, whose rows must never be deleted."""
        return self.identity_map.rows[row_type].values()

    def get_changed_rows[R: Row](self, row_type: type[R]) -> list[R]:
        """Return the latest version of each `row_type` row that the batch added or updated."""
        return self.identity_map.list_changed_rows(row_type)

    def get_changes(self) -> Sequence[JournalEntry]:
        """Return every write of the batch, in order."""
        return self.identity_map.journal


class _Savepoint:
    def __init__(self, identity_map: IdentityMap) -> None:
        self._identity_map = identity_map

    def __enter__(self) -> None:
        self._savepoint = self._identity_map.create_savepoint()

    def __exit__(self, error_type: object, *_error: object) -> None:
        if error_type is not None:
            self._identity_map.rollback_to_savepoint(self._savepoint)


type Command[T] = Callable[[UnitOfWork], T]
