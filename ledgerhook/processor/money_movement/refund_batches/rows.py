"""The rows of a refund batch."""

from datetime import datetime
from typing import Literal

from ledgerhook.processor.infrastructure.db.rows import Row

QUEUE = "refund_batches"
BatchState = Literal["running", "cancelling", "completed", "cancelled"]
TargetField = Literal["payment_id", "order_id", "order_reference"]


class RefundBatch(Row, frozen=True, gc=False):
    table = "refund_batches"
    resource_name = "refund_batch"
    updatable_columns = frozenset({"status", "cancel_reason", "finished_at"})
    row_locked = True

    id: str
    body_hash: bytes
    reason: str
    status: BatchState
    created_at: datetime
    cancel_reason: str | None = None
    finished_at: datetime | None = None


class BatchItem(Row, frozen=True, gc=False):
    """An item changes only while it is `queued`, under its batch's row lock."""

    table = "refund_batch_items"
    updatable_columns = frozenset(
        {"state", "amount_minor", "wallet_minor", "cause", "detail", "refund_id"}
    )

    id: str
    number: int
    target_field: TargetField
    target: str
    requested_minor: int | None
    state: Literal["queued", "skipped", "cancelled", "created"] = "queued"
    order_id: str | None = None
    payment_id: str | None = None
    currency: str | None = None
    amount_minor: int = 0
    wallet_minor: int = 0
    cause: str | None = None
    detail: str | None = None
    refund_id: str | None = None

    @property
    def is_order_refund(self) -> bool:
        return self.target_field != "payment_id"


def build_item_id(batch_id: str, number: int) -> str:
    return f"{batch_id}:{number:07}"


def build_item_range(batch_id: str, after_number: int = 0) -> tuple[str, str]:
    """Return the exclusive bounds of the ids of the batch's items after `after_number`."""
    return build_item_id(batch_id, after_number), f"{batch_id};"
