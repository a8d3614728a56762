"""Console sessions. The browser holds a random token, never the API key."""

import hashlib
from datetime import datetime, timedelta

from ledgerhook.processor.infrastructure.access.audit import record_audit
from ledgerhook.processor.infrastructure.access.keys import ApiKey
from ledgerhook.processor.infrastructure.db.rows import Row
from ledgerhook.processor.infrastructure.db.unit_of_work import UnitOfWork
from ledgerhook.processor.infrastructure.maintenance_tasks import (
    define_maintenance_task,
    purge_rows,
)
from ledgerhook.processor.infrastructure.services import Services
from ledgerhook.sql import load_queries

SESSION_LIFETIME = timedelta(hours=12)


class Session(Row, frozen=True, gc=False):
    table = "console_sessions"

    id: str
    api_key_id: str
    expires_at: datetime

    def get_lock_name(self) -> str:
        return "session:" + self.id


def derive_token(token: str, purpose: str) -> str:
    """Return a one-way hash of `token` for `purpose`, which only the token's holder can compute."""
    return hashlib.sha256(f"{purpose}:{token}".encode(errors="replace")).hexdigest()


def open_session(uow: UnitOfWork, key: ApiKey, token: str) -> None:
    uow.add(Session(derive_token(token, "id"), key.id, uow.now + SESSION_LIFETIME))
    record_audit(uow, key, "sign_in", "/console")


def get_session_key(uow: UnitOfWork, token: str) -> ApiKey | None:
    """Return the API key of the session `token`, or None if it is expired or revoked.

    This runs on every request, so revoking a key ends its sessions immediately.
    """
    session = uow.get(Session, derive_token(token, "id"))
    if session is None or session.expires_at <= uow.now:
        return None
    key = uow.require_row(ApiKey, session.api_key_id)
    return None if key.revoked_at else key


def close_session(uow: UnitOfWork, key: ApiKey, token: str) -> None:
    if session := uow.get(Session, derive_token(token, "id")):
        uow.delete(session)
        record_audit(uow, key, "sign_out", "/console")


@define_maintenance_task(name="purge_sessions", interval_seconds=3600)
async def purge_sessions(services: Services) -> int:
    return await purge_rows(services.db, load_queries("overview")["purge_sessions"])
