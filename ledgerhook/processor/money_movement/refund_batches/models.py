"""The request, response and event models of refund batches."""

from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Literal, Self, get_args

import pydantic
from pydantic import ConfigDict, Field, model_validator

from ledgerhook.processor.infrastructure.api.fields import (
    Body,
    Currency,
    PositiveAmount,
    Reference,
    Text,
    View,
)
from ledgerhook.processor.infrastructure.outbox.events import EventGroup
from ledgerhook.processor.money_movement.refund_batches.rows import BatchState, TargetField

MAX_ITEM_COUNT = 100_000
TARGET_FIELDS: tuple[TargetField, ...] = get_args(TargetField)
ItemStatus = Literal["pending", "unknown", "succeeded", "failed", "cancelled", "skipped"]


# The models of items are dataclasses with slots, which take a tenth of a `BaseModel`'s memory.
@pydantic.dataclasses.dataclass(frozen=True, slots=True, config=ConfigDict(extra="forbid"))
class RefundBatchItemRequest:
    """Exactly one of `payment_id`, `order_id` and `order_reference` is required."""

    payment_id: Reference | None = None
    order_id: Reference | None = None
    order_reference: Reference | None = None
    amount_minor: Annotated[
        PositiveAmount | None, Field(description="By default, the whole refundable amount.")
    ] = None
    currency: Annotated[
        Currency | None, Field(description="If given, an item in another currency is skipped.")
    ] = None

    @model_validator(mode="after")
    def _require_one_target(self) -> Self:
        if bool(self.payment_id) + bool(self.order_id) + bool(self.order_reference) != 1:
            raise ValueError("needs exactly one of payment_id, order_id and order_reference")
        return self


class RefundBatchRequest(Body):
    reason: Text
    dry_run: bool = Field(False, description="Report what would happen, and store nothing.")
    items: list[RefundBatchItemRequest] = Field(
        min_length=1, max_length=MAX_ITEM_COUNT, fail_fast=True
    )


@dataclass(frozen=True, slots=True)
class RefundBatchItemResult:
    number: Annotated[int, Field(description="The item's position in the request, from 1.")]
    payment_id: str | None
    order_id: str | None
    order_reference: Annotated[str | None, Field(description="Only if the item gave it.")]
    status: ItemStatus
    currency: str | None
    requested_minor: int | None
    amount_minor: int
    wallet_minor: Annotated[int, Field(description="The part of `amount_minor` for the wallet.")]
    cause: Annotated[str | None, Field(description="Why the item is skipped or reduced.")]
    detail: str | None
    refund_id: str | None
    failure_reason: str | None


class RefundBatchItemPage(View):
    data: list[RefundBatchItemResult]
    next_cursor: str | None


class RefundBatchTotal(View):
    currency: str
    amount_minor: int = Field(description="Refunded, or still to be refunded.")
    wallet_minor: int = Field(description="The part of `amount_minor` that returns to wallets.")


class RefundBatchSummary(View):
    id: str
    status: Literal[BatchState, "dry_run"]
    reason: str
    cancel_reason: str | None
    item_counts: dict[ItemStatus, int]
    totals: list[RefundBatchTotal]
    created_at: datetime
    finished_at: datetime | None


class RefundBatchView(RefundBatchSummary):
    items: list[RefundBatchItemResult] = Field(
        [], description="In a dry run, the items that have a `cause`. Otherwise empty."
    )


REFUND_BATCH_EVENTS = EventGroup(RefundBatchSummary, "refund_batch.finished")
