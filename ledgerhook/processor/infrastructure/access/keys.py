"""API keys. Only a hash is stored; a key has enough entropy that a fast hash is sufficient."""

import hashlib
import secrets
from collections.abc import Iterable, Sequence
from datetime import datetime
from functools import partial
from typing import Literal

from ledgerhook.processor.base.errors import ConflictError, NotFoundError, UnauthenticatedError
from ledgerhook.processor.infrastructure.db.batcher import Batcher
from ledgerhook.processor.infrastructure.db.database import Database
from ledgerhook.processor.infrastructure.db.loaders import Index
from ledgerhook.processor.infrastructure.db.rows import Row
from ledgerhook.processor.infrastructure.db.unit_of_work import UnitOfWork

Scope = Literal["read", "orders", "refunds", "operator", "admin"]
_IMPLIED_SCOPES: dict[Scope, set[Scope]] = {
    "read": {"read"},
    "orders": {"read", "orders"},
    "refunds": {"read", "refunds"},
    "operator": {"read", "orders", "refunds", "operator"},
    "admin": {"read", "orders", "refunds", "operator", "admin"},
}


class ApiKey(Row, frozen=True, gc=False):
    table = "api_keys"
    resource_name = "apikey"
    updatable_columns = frozenset({"revoked_at"})

    id: str
    name: str
    secret_hash: bytes
    scopes: list[Scope]
    created_at: datetime
    revoked_at: datetime | None = None

    def has_scope(self, scope: Scope) -> bool:
        return any(scope in _IMPLIED_SCOPES[granted_scope] for granted_scope in self.scopes)


def _is_active(key: ApiKey) -> bool:
    return key.revoked_at is None


_KEY_BY_NAME = Index(
    ApiKey, "name", where="revoked_at IS NULL", predicate=_is_active, get_lock_name="key:{}".format
)
_KEY_BY_HASH = Index(
    ApiKey, "secret_hash", where="revoked_at IS NULL", unique="api_keys_secret_hash_key"
)


def _hash_secret(secret: str) -> bytes:
    return hashlib.sha256(secret.encode(errors="replace")).digest()


def create_key(uow: UnitOfWork, name: str, scopes: Iterable[Scope]) -> tuple[ApiKey, str]:
    if uow.find_rows(_KEY_BY_NAME, name):
        raise ConflictError(
            "key_name_taken", f"A key named {name!r} exists. Revoke it or rename this."
        )
    secret = f"lh_{uow.settings.mode}_{secrets.token_hex(24)}"
    key = ApiKey(uow.generate_id("key"), name, _hash_secret(secret), sorted(set(scopes)), uow.now)
    return uow.add(key), secret


def revoke_key(uow: UnitOfWork, name: str) -> ApiKey:
    key = uow.find_row(_KEY_BY_NAME, name)
    if key is None:
        raise NotFoundError("key", name)
    return uow.update(key, revoked_at=uow.now)


class Authenticator:
    """Looks up each request's key in the database, in batches, so revocation is immediate."""

    def __init__(self, db: Database) -> None:
        self._batcher: Batcher[bytes, ApiKey | None] = Batcher(partial(_fetch_keys, db))

    async def __call__(self, secret: str) -> ApiKey:
        key = await self._batcher.submit_item(_hash_secret(secret)) if secret else None
        if key is None:
            raise UnauthenticatedError(
                "invalid_api_key", "Send `Authorization: Bearer` with a live key."
            )
        return key


async def _fetch_keys(db: Database, hashes: list[bytes]) -> Sequence[ApiKey | None]:
    keys = [
        ApiKey(*record)
        for record in await db.execute_autocommit(_KEY_BY_HASH.sql, list(set(hashes)))
    ]
    keys_by_hash = {key.secret_hash: key for key in keys}
    return [keys_by_hash.get(secret_hash) for secret_hash in hashes]
