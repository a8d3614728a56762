"""The response and event model for refunds."""

from datetime import datetime
from typing import Any

from pydantic import Field

from ledgerhook.processor.infrastructure.api.fields import View
from ledgerhook.processor.infrastructure.outbox.events import EventGroup
from ledgerhook.processor.money_movement.refunds.rows import (
    DeferralReason,
    Destination,
    RefundState,
)


class RefundView(View):
    id: str
    order_id: str
    payment_id: str | None = Field(description="Null for an order's wallet part.")
    customer_id: str
    destination: Destination
    status: RefundState = Field(description="While `pending` or `unknown`, the amount is reserved.")
    currency: str
    amount_minor: int
    reason: str
    provider_reference: str | None
    failure_reason: str | None = Field(description="Why it failed or was cancelled.")
    metadata: dict[str, Any] = Field({})
    replaces: str | None = Field(None, description="The failed refund that this one retries.")
    replaced_by: str | None = Field(None, description="The refund that retries this one.")
    deferral_reason: DeferralReason | None = Field(None, description="Why a pending refund waits.")
    omitted_minor: int = Field(
        0, description="Left out because it is disputed; refunded if the dispute is won."
    )
    created_at: datetime
    finished_at: datetime | None


REFUND_EVENTS = EventGroup(
    RefundView, "refund.created", "refund.succeeded", "refund.failed", "refund.cancelled"
)
