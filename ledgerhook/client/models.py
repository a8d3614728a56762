"""Response models. Undeclared fields, such as a newer server's, are attributes too."""

from datetime import datetime
from typing import Any

from pydantic import BaseModel, ConfigDict


class Answer(BaseModel):
    model_config = ConfigDict(extra="allow", frozen=True)


class _Record(Answer):
    id: str
    created_at: datetime


class Refund(_Record):
    order_id: str
    payment_id: str | None
    status: str
    destination: str
    currency: str
    amount_minor: int
    failure_reason: str | None
    metadata: dict[str, Any] = {}
    replaces: str | None = None
    replaced_by: str | None = None
    deferral_reason: str | None = None
    omitted_minor: int = 0


class RefundBatchItem(Answer):
    number: int
    payment_id: str | None
    order_id: str | None
    order_reference: str | None
    status: str
    currency: str | None
    requested_minor: int | None
    amount_minor: int
    wallet_minor: int
    cause: str | None
    detail: str | None
    refund_id: str | None
    failure_reason: str | None


class RefundBatchTotal(Answer):
    currency: str
    amount_minor: int
    wallet_minor: int


class RefundBatch(_Record):
    status: str
    item_counts: dict[str, int]
    totals: list[RefundBatchTotal]
    finished_at: datetime | None
    items: list[RefundBatchItem] = []
    """In a dry run, the items that would be skipped or reduced."""


class Payment(_Record):
    order_id: str
    provider: str
    provider_reference: str | None
    status: str
    classification: str | None
    currency: str
    amount_minor: int
    received_minor: int
    fee_minor: int
    fee_currency: str | None = None
    refunded_minor: int
    checkout_url: str | None = None
    instructions: str | None = None
    refunds: list[Refund] = []


class FulfillmentState(_Record):
    operation: str
    status: str


class Order(_Record):
    """In an event or a fulfillment, `payments` and `fulfillments` are empty."""

    reference: str | None = None
    customer_id: str
    state: str
    operation: str
    metadata: dict[str, Any]
    test: bool
    currency: str
    subtotal_minor: int
    discount_minor: int
    external_minor: int
    wallet_minor: int
    paid_minor: int
    refunded_minor: int
    expires_at: datetime
    payment_id: str | None
    payments: list[Payment] = []
    fulfillments: list[FulfillmentState] = []


class Fulfillment(FulfillmentState):
    order: Order


class Case(_Record):
    type: str
    status: str
    summary: str
    actions: list[str] = []
    order_id: str | None
    currency: str | None
    amount_minor: int


class Wallet(Answer):
    balance_minor: int
    reserved_minor: int
    available_minor: int


class Endpoint(Answer):
    name: str
    url: str
    event_types: list[str]
    fulfills: bool
    secret: str | None


class Event(Answer):
    id: str
    type: str
    timestamp: datetime
    subject_id: str
    data: dict[str, Any]


class Feed(Answer):
    data: list[Event]
    next_cursor: str
    has_more: bool
