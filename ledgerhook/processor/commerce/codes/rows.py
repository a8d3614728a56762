"""Access code rows. Only a hash is stored; a code has enough entropy for a fast hash to be safe."""

import hashlib
import secrets
from datetime import datetime
from itertools import batched
from typing import Any, Literal

from ledgerhook.processor.base.errors import ConflictError
from ledgerhook.processor.infrastructure.api.fields import View
from ledgerhook.processor.infrastructure.db.loaders import Index
from ledgerhook.processor.infrastructure.db.rows import Row, get_customer_lock_name
from ledgerhook.processor.infrastructure.db.unit_of_work import UnitOfWork
from ledgerhook.processor.infrastructure.outbox.events import EventGroup, emit_event
from ledgerhook.processor.money_movement.records.orders import Order

CodeStatus = Literal["unclaimed", "redeemed", "revoked"]
_ALPHABET = "0123456789ABCDEFGHJKMNPQRSTVWXYZ"
_HOMOGLYPH_TRANSLATION = str.maketrans("OIL", "011")


def _get_batch_lock_name(batch_id: str | None) -> str:
    return f"codes:{batch_id}"


class AccessCode(Row, frozen=True, gc=False):
    table = "access_codes"
    updatable_columns = frozenset({"code_hash", "status", "redeemed_by", "redeemed_at"})

    id: str
    plan: str
    terms: dict[str, Any]
    created_at: datetime
    code_hash: bytes | None = None
    """`None` for a gift whose buyer has not requested the code yet."""
    order_id: str | None = None
    buyer_id: str | None = None
    batch_id: str | None = None
    expires_at: datetime | None = None
    status: CodeStatus = "unclaimed"
    redeemed_by: str | None = None
    redeemed_at: datetime | None = None

    def get_lock_name(self) -> str:
        """Return the buyer's lock or the batch's lock, so that issuing a batch takes only one."""
        return (
            get_customer_lock_name(self.buyer_id)
            if self.buyer_id
            else _get_batch_lock_name(self.batch_id)
        )


CODE_BY_HASH = Index(AccessCode, "code_hash", unique="access_codes_code_hash_key")
CODE_BY_ORDER = Index(AccessCode, "order_id", parent=Order)
CODES_BY_BATCH = Index(AccessCode, "batch_id", get_lock_name=_get_batch_lock_name)


class AccessCodeView(View):
    id: str
    plan: str
    status: CodeStatus
    order_id: str | None
    batch_id: str | None
    redeemed_by: str | None
    redeemed_at: datetime | None
    expires_at: datetime | None
    created_at: datetime


ACCESS_CODE_EVENTS = EventGroup(
    AccessCodeView, "access_code.redeemed", "access_code.revoked", "access_code.restored"
)


def generate_code() -> str:
    """Return 100 random bits, encoded in Crockford's Base32 to avoid ambiguous characters."""
    bits = secrets.randbits(100)
    text = "".join(_ALPHABET[bits >> shift & 31] for shift in range(0, 100, 5))
    return "-".join("".join(group) for group in batched(text, 5, strict=True))


def hash_code(raw_code: str) -> bytes:
    normalized_code = (
        "".join(filter(str.isalnum, raw_code)).upper().translate(_HOMOGLYPH_TRANSLATION)
    )
    return hashlib.sha256(normalized_code.encode()).digest()


def close_code(uow: UnitOfWork, code: AccessCode, status: CodeStatus, **changes: Any) -> AccessCode:
    uow.begin_statement()  # the database must see a restoration in this batch as its own update
    code = uow.update(code, status=status, **changes)
    emit_event(uow, f"access_code.{status}", code.id, code)
    return code


def require_unclaimed_code(uow: UnitOfWork, code: AccessCode) -> None:
    if code.status == "redeemed":
        raise ConflictError("code_already_redeemed", "The code has been redeemed.")
    if code.status == "revoked":
        raise ConflictError("code_revoked", "The code has been revoked.")
    if code.expires_at and code.expires_at <= uow.now:
        raise ConflictError("code_expired", "The code has expired.")
