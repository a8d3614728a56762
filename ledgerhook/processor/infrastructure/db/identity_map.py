"""The in-memory rows of a batch, and the journal of changes since they were loaded."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, cast

from ledgerhook.processor.infrastructure.db.loaders import Index, SumQuery
from ledgerhook.processor.infrastructure.db.rows import Row

type ChangeListener = Callable[[Any, Row | None, Row | None], None]
type JournalEntry = tuple[type[Row], Any, Row | None, Row | None, bool]
"""The row type, the key, the old and new row, and whether the key was already cached."""
type NetChanges = dict[type[Row], dict[Any, tuple[Row | None, Row | None]]]
"""For each changed key, the row before its first change and after its last."""


class IdentityMap:
    def __init__(self) -> None:
        self.rows: defaultdict[type[Row], dict[Any, Any]] = defaultdict(dict)
        """Keyed by row type and primary key; None for a row that the batch deleted."""
        self.journal: list[JournalEntry] = []
        self.statement_boundaries: set[int] = set()
        """Indexes of journal entries that are written in a later statement than the row's earlier
        entries.
        """
        self._net_changes: NetChanges | None = None
        self._index_members: dict[Index[Any], defaultdict[Any, set[Any]]] = {}
        self._sums: dict[SumQuery, defaultdict[Any, int]] = {}
        self._listeners: dict[type[Row], list[ChangeListener]] = {}

    def put_row(self, row_type: type[Row], key: Any, row: Row | None) -> None:
        rows = self.rows[row_type]
        was_cached = key in rows
        old_row = rows[key] if was_cached else None
        self.journal.append((row_type, key, old_row, row, was_cached))
        rows[key], self._net_changes = row, None
        if row_type in self._listeners:
            for listener in self._listeners[row_type]:
                listener(key, old_row, row)

    def create_savepoint(self) -> int:
        return len(self.journal)

    def rollback_to_savepoint(self, savepoint: int) -> None:
        while len(self.journal) > savepoint:
            row_type, key, old_row, new_row, was_cached = self.journal.pop()
            self.rows[row_type][key], self._net_changes = old_row, None
            if not was_cached:
                del self.rows[row_type][key]  # None would mean that the row does not exist
            for listener in self._listeners.get(row_type, ()):
                listener(key, new_row, old_row)
        if self.statement_boundaries:
            self.statement_boundaries = {
                index for index in self.statement_boundaries if index < savepoint
            }

    def get_net_changes(self) -> NetChanges:
        if self._net_changes is None:
            self._net_changes = compute_net_changes(self.journal)
        return self._net_changes

    def list_changed_rows[R: Row](self, row_type: type[R]) -> list[R]:
        """Return the latest version of each `row_type` row that the batch added or updated."""
        rows = [
            new_row
            for _, new_row in self.get_net_changes().get(row_type, {}).values()
            if new_row is not None
        ]
        return cast("list[R]", rows)

    # An index or a sum subscribes to changes only on first use, so that a batch has no overhead for
    # features that it does not use.

    def _add_listener(self, row_type: type[Row], listener: ChangeListener) -> None:
        for changed_type, key, old_row, new_row, _ in self.journal:
            if changed_type is row_type:
                listener(key, old_row, new_row)
        self._listeners.setdefault(row_type, []).append(listener)

    def get_index_members(self, index: Index[Any]) -> defaultdict[Any, set[Any]]:
        if index not in self._index_members:
            members = self._index_members[index] = defaultdict(set)
            self._add_listener(index.row_type, partial(_update_index_members, index, members))
        return self._index_members[index]

    def get_sums(self, sum_query: SumQuery) -> defaultdict[Any, int]:
        if sum_query not in self._sums:
            sums = self._sums[sum_query] = defaultdict(int)
            for row_type, get_contribution in sum_query.row_contributions.items():
                self._add_listener(row_type, partial(_update_sums, get_contribution, sums))
        return self._sums[sum_query]

    def find_rows[R: Row](self, index: Index[R], key: Any) -> list[R]:
        keys = self.get_index_members(index).get(key)
        if not keys:
            return []
        return [
            row
            for row in map(self.rows[index.row_type].get, sorted(keys))
            if row is not None
            and index.get_key(row) == key
            and (not index.predicate or index.predicate(row))
        ]

    def get_sum(self, sum_query: SumQuery, key: Any) -> int:
        return self.get_sums(sum_query)[key]


def compute_net_changes(changes: Iterable[JournalEntry]) -> NetChanges:
    net_changes: NetChanges = defaultdict(dict)
    for row_type, key, old_row, new_row, _ in changes:
        changes_by_key = net_changes[row_type]
        changes_by_key[key] = (
            changes_by_key[key][0] if key in changes_by_key else old_row,
            new_row,
        )
    return net_changes


def _update_index_members(
    index: Index[Any],
    members: defaultdict[Any, set[Any]],
    key: Any,
    _old_row: Row | None,
    new_row: Row | None,
) -> None:
    if new_row is not None:
        members[index.get_key(new_row)].add(key)


def _update_sums(
    get_contribution: Callable[[Any], tuple[Any, int] | None],
    sums: defaultdict[Any, int],
    _key: Any,
    old_row: Row | None,
    new_row: Row | None,
) -> None:
    if old_row is not None and (contribution := get_contribution(old_row)):
        sums[contribution[0]] -= contribution[1]
    if new_row is not None and (contribution := get_contribution(new_row)):
        sums[contribution[0]] += contribution[1]
