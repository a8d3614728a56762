"""Online re-encryption of every stored secret with the newest key."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

from cryptography.exceptions import InvalidTag

from ledgerhook.processor.base.encryption import TAG_BYTES, Cipher, UnknownKeyError
from ledgerhook.processor.base.errors import SetupError
from ledgerhook.processor.infrastructure.db.database import Database
from ledgerhook.processor.infrastructure.db.pool import Connection
from ledgerhook.processor.infrastructure.db.rows import Row, get_columns
from ledgerhook.sql import load_queries

_PAGE_SIZE = 200
_SAMPLE_SIZE = 100
_MAX_PASSES = 5
_TRANSACTION_WAIT_SECONDS = 60


class EncryptedColumn(NamedTuple):
    table: str
    name: str
    key: str
    key_type: str

    def __str__(self) -> str:
        return f"{self.table}.{self.name}"

    @property
    def tag(self) -> str:
        return f"substring({self.name} FOR {TAG_BYTES})"


def list_encrypted_columns() -> list[EncryptedColumn]:
    def iterate_subclasses(base_class: type[Row]) -> Iterator[type[Row]]:
        for row_type in base_class.__subclasses__():
            yield row_type
            yield from iterate_subclasses(row_type)

    columns = set()
    for row_type in iterate_subclasses(Row):
        for name in row_type.encrypted_columns:
            assert row_type.key is not None
            columns.add(
                EncryptedColumn(
                    row_type.table, name, row_type.key, get_columns(row_type)[row_type.key].type
                )
            )
    return sorted(columns)


async def require_known_keys(db: Database) -> None:
    """Raise `SetupError` if the oldest or newest rows of a table use an unconfigured key."""
    sample_queries = [
        f"(SELECT '{column}' AS column_name, {column.tag} AS tag FROM {column.table}"
        f" ORDER BY {column.key} {direction} LIMIT {_SAMPLE_SIZE})"
        for column in list_encrypted_columns()
        for direction in ("ASC", "DESC")
    ]
    samples_sql = " UNION ALL ".join(sample_queries)
    sql = f"SELECT column_name FROM ({samples_sql}) samples WHERE tag <> ALL($1) LIMIT 1"
    if unknown_key_rows := await db.fetch_rows(sql, db.cipher.tags):
        raise SetupError(f"{UnknownKeyError()} ({unknown_key_rows[0][0]})")


async def rotate_encryption_key(
    db: Database, on_rows_read: Callable[[int], object]
) -> dict[str, int]:
    """Re-encrypt until a full pass finds no stale value. Return the update count per column."""
    reencrypted_counts = {str(column): 0 for column in list_encrypted_columns()}
    for _ in range(_MAX_PASSES):
        # A batch that loaded a row before its re-encryption can write the old ciphertext back.
        await _wait_for_open_transactions(db)
        stale_count = 0
        for column in list_encrypted_columns():
            async for row_count, row_keys in _scan_stale_rows(db, column):
                if row_keys:
                    stale_count += len(row_keys)
                    reencrypt_page = partial(_reencrypt_rows, db.cipher, column, row_keys)
                    reencrypted_counts[str(column)] += await db.run_transaction(reencrypt_page)
                on_rows_read(row_count)
        if not stale_count:
            return reencrypted_counts
    raise SetupError(
        "values are still being encrypted with another key: on every server and worker, list the"
        " new key first in APP_DATA_ENCRYPTION_KEY, then run this again"
    )


async def _wait_for_open_transactions(db: Database) -> None:
    ((now,),) = await db.fetch_rows("SELECT now()")
    for _ in range(10 * _TRANSACTION_WAIT_SECONDS):  # only reports run longer
        sql = load_queries("installation")["count_older_transactions"]
        ((transaction_count,),) = await db.fetch_rows(sql, now)
        if not transaction_count:
            return
        await asyncio.sleep(0.1)


async def _scan_stale_rows(
    db: Database, column: EncryptedColumn
) -> AsyncIterator[tuple[int, list[Any]]]:
    """Yield, per page, the row count and the primary keys of the rows that use an old key."""
    select_clause = f"SELECT {column.key}, {column.tag} <> $1 FROM {column.table}"
    page_clause = f"ORDER BY {column.key} LIMIT {_PAGE_SIZE}"
    rows = await db.fetch_rows(f"{select_clause} {page_clause}", db.cipher.newest_tag)
    while rows:
        yield len(rows), [key for key, is_stale in rows if is_stale]
        sql = f"{select_clause} WHERE {column.key} > $2 {page_clause}"
        rows = await db.fetch_rows(sql, db.cipher.newest_tag, rows[-1][0])


async def _reencrypt_rows(
    cipher: Cipher, column: EncryptedColumn, row_keys: list[Any], conn: Connection
) -> int:
    """Re-encrypt the rows in `row_keys`, and return the number updated.

    Locked rows are skipped until the next pass, so this cannot deadlock with a batch.
    """
    table, name, key, key_type = column
    rows = await conn.fetch(
        f"SELECT {key}, {name} FROM {table} WHERE {key} = ANY($1::{key_type}[])"
        f" AND {column.tag} <> $2 FOR NO KEY UPDATE SKIP LOCKED",
        row_keys,
        cipher.newest_tag,
    )
    ciphertexts = []
    for row_key, ciphertext in rows:
        try:
            ciphertexts.append(
                cipher.encrypt_value(cipher.decrypt_value(ciphertext, str(row_key)), str(row_key))
            )
        except UnknownKeyError as error:
            raise SetupError(f"{error} ({column} of {row_key})") from None
        except InvalidTag:
            raise SetupError(f"{column} of {row_key} is corrupt and cannot be decrypted") from None
    await conn.execute(
        f"UPDATE {table} t SET {name} = source.value"
        f" FROM unnest($1::{key_type}[], $2::bytea[]) source(key, value)"
        f" WHERE t.{key} = source.key",
        [row[0] for row in rows],
        ciphertexts,
    )
    return len(rows)
