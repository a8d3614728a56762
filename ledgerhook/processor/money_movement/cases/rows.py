"""The `Case` row: a problem that needs an operator, with its evidence and unapplied amount."""

from datetime import datetime
from typing import Any, Literal

from ledgerhook.processor.infrastructure.db.loaders import Index
from ledgerhook.processor.infrastructure.db.rows import Row, get_customer_lock_name

CaseStatus = Literal["open", "resolved"]


def get_case_lock_name(subject_id: str) -> str:
    """Return the name of the lock of a case that has no customer."""
    return "case:" + subject_id


class Case(Row, frozen=True, gc=False):
    table = "cases"
    resource_name = "case"
    updatable_columns = frozenset(
        {"status", "summary", "evidence", "amount_minor", "resolution", "note", "resolved_at"}
    )

    id: str
    type: str
    subject_id: str
    status: CaseStatus
    summary: str
    evidence: dict[str, Any]
    created_at: datetime
    customer_id: str | None
    order_id: str | None
    payment_id: str | None
    currency: str | None
    amount_minor: int
    """The case's share of the `unapplied` account, including refunds of it in flight."""
    resolution: str | None = None
    note: str | None = None
    resolved_at: datetime | None = None

    def get_lock_name(self) -> str:
        return (
            get_customer_lock_name(self.customer_id)
            if self.customer_id
            else get_case_lock_name(self.subject_id)
        )


CASE_BY_SUBJECT = Index(Case, "subject_id", "type", unique="one_case_per_subject")
