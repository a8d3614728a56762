"""Locks and loads the keys that a batch requested. A row is always read after its lock is held."""

from collections.abc import Callable, Collection, Sequence
from itertools import starmap
from operator import attrgetter
from typing import Any

from ledgerhook.processor.base.hooks import Registry
from ledgerhook.processor.infrastructure.db.loaders import Index, SumQuery, get_primary_index
from ledgerhook.processor.infrastructure.db.pool import Connection
from ledgerhook.processor.infrastructure.db.rows import CustomerRow, Row
from ledgerhook.processor.infrastructure.db.unit_of_work import UnitOfWork
from ledgerhook.sql import load_queries

LOAD_HOOKS: Registry[type[Row], Sequence[Callable[[UnitOfWork, list[Any]], None]]] = Registry()
"""Called after a load round with the rows of one type that a write loaded, to prefetch others."""


async def load_pending_keys(conn: Connection, uow: UnitOfWork) -> None:
    _run_load_hooks(uow)
    while uow.pending_keys or uow.pending_locks:
        await _load_round(conn, uow)
        _run_load_hooks(uow)


def _run_load_hooks(uow: UnitOfWork) -> None:
    for row_type, rows in uow.pending_load_hooks:
        for load_hook in LOAD_HOOKS.get(row_type, ()) if rows else ():
            uow.prefetch_inputs(load_hook, rows)
    uow.pending_load_hooks.clear()


async def _load_round(conn: Connection, uow: UnitOfWork) -> None:
    requested_keys = dict(uow.pending_keys)
    uow.pending_keys.clear()
    for loader, keys in requested_keys.items():
        if loader.get_lock_name and uow.takes_locks:
            uow.pending_locks.update(map(loader.get_lock_name, keys))
    await _try_locks(conn, uow, uow.pending_locks)
    uow.pending_locks.clear()

    # Load by primary key first: that acquires the parent locks that child lookups require.
    for loader, keys in sorted(requested_keys.items(), key=lambda item: not item[0].is_primary):
        if loader.get_lock_name and uow.takes_locks:
            conflicting_keys = {key for key in keys if not uow.locks[loader.get_lock_name(key)]}
            uow.loaded_keys[loader].update(dict.fromkeys(conflicting_keys, False))
            keys = keys - conflicting_keys
        elif loader.parent and uow.takes_locks:
            # Without the parent's lock the result could become outdated, so the key stays unloaded.
            parents = uow.identity_map.rows[loader.parent]
            is_loaded = uow.loaded_keys[get_primary_index(loader.parent)].get
            keys = {key for key in keys if key in parents or is_loaded(key)}
        if not keys:
            continue
        uow.loaded_keys[loader].update(dict.fromkeys(keys, True))
        if isinstance(loader, SumQuery):
            await _load_sums(conn, uow, loader, keys)
        else:
            await _load_rows(conn, uow, loader, keys)


async def _try_locks(conn: Connection, uow: UnitOfWork, names: set[str]) -> None:
    """Try the locks `names` without blocking, so that batches need no lock order."""
    if untried_names := [name for name in names if name not in uow.locks]:
        await _try_selected_locks(conn, uow, "SELECT unnest($1::text[])", untried_names)


async def _try_selected_locks(
    conn: Connection, uow: UnitOfWork, names_sql: str, keys: Collection[Any]
) -> None:
    sql = load_queries("db")["try_locks"].format(names=names_sql)
    uow.locks.update(await _fetch_by_keys(conn, sql, keys))


async def _fetch_by_keys(conn: Connection, sql: str, keys: Collection[Any]) -> list[Any]:
    is_composite_key = isinstance(next(iter(keys)), tuple)
    return await conn.fetch(sql, *(zip(*keys, strict=True) if is_composite_key else [list(keys)]))


async def _load_sums(
    conn: Connection, uow: UnitOfWork, sum_query: SumQuery, keys: set[Any]
) -> None:
    sums = uow.identity_map.get_sums(sum_query)
    for *key, amount in await _fetch_by_keys(conn, sum_query.sql, keys):
        sums[key[0] if len(key) == 1 else tuple(key)] += int(amount or 0)


async def _load_rows(
    conn: Connection, uow: UnitOfWork, index: Index[Any], keys: Collection[Any]
) -> None:
    row_type = index.row_type
    sql = index.sql
    if row_type.row_locked and uow.takes_locks:
        sql, keys = sql + " FOR UPDATE", sorted(keys)  # a fixed order prevents deadlocks
    if uow.takes_locks and not uow.locks and issubclass(row_type, CustomerRow):
        # No lock is held yet, so a first read would be discarded. Lock the rows' customers first.
        await _try_selected_locks(conn, uow, index.locks_sql, keys)

    async def read_rows() -> tuple[list[Row], set[str]]:
        rows = list(starmap(row_type, await _fetch_by_keys(conn, sql, keys)))
        return rows, set(filter(None, map(row_type.get_lock_name, rows)))

    rows, lock_names = await read_rows()
    if uow.takes_locks:
        if not lock_names <= uow.locks.keys():
            # The first read only identified the locks. Read again while holding them.
            await _try_locks(conn, uow, lock_names)
            rows, lock_names = await read_rows()
        if not all(map(uow.locks.get, lock_names)):
            rows = _exclude_locked_rows(uow, index, rows)

    uow.attach_rows(row_type, rows)
    if not index.is_primary:  # `UnitOfWork.get` needs no index members
        members, primary_keys = (
            uow.identity_map.get_index_members(index),
            map(attrgetter(row_type.key), rows),
        )
        for primary_key, key in zip(primary_keys, map(index.get_key, rows), strict=True):
            members[key].add(primary_key)


def _exclude_locked_rows(uow: UnitOfWork, index: Index[Any], rows: list[Row]) -> list[Row]:
    available_rows = []
    for row in rows:
        if (lock_name := row.get_lock_name()) and not uow.locks.get(lock_name):
            uow.loaded_keys[index][index.get_key(row)] = False
        else:
            available_rows.append(row)
    return available_rows
