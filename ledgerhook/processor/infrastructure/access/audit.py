"""The audit log. It omits request bodies, which can contain credentials or contact data."""

from datetime import datetime

from ledgerhook.processor.infrastructure.access.keys import ApiKey
from ledgerhook.processor.infrastructure.db.rows import Row
from ledgerhook.processor.infrastructure.db.unit_of_work import UnitOfWork


class AuditRecord(Row, frozen=True, gc=False):
    table = "audit_log"

    id: str
    created_at: datetime
    key_id: str | None
    key_name: str
    action: str
    target: str
    subject_id: str | None
    reason: str | None


def record_audit(
    uow: UnitOfWork,
    caller: ApiKey | None,
    action: str,
    target: str,
    subject_id: str | None = None,
    reason: str | None = None,
) -> None:
    """Add an audit record. `caller` is None for a CLI command that uses database credentials."""
    key_id, key_name = (caller.id, caller.name) if caller else (None, "(command line)")
    record_id = uow.generate_id("aud")
    uow.add(AuditRecord(record_id, uow.now, key_id, key_name, action, target, subject_id, reason))
