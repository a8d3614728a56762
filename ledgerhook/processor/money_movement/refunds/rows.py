"""The refund and payment reversal rows."""

from datetime import datetime
from typing import Any, Literal, TypedDict

import msgspec

from ledgerhook.processor.infrastructure.db.loaders import Index
from ledgerhook.processor.infrastructure.db.rows import CustomerRow
from ledgerhook.processor.money_movement.records.orders import Order
from ledgerhook.processor.money_movement.records.payments import Payment

QUEUE = "refunds"
RefundState = Literal["pending", "unknown", "succeeded", "failed", "cancelled"]
Destination = Literal["provider", "wallet"]
DeferralReason = Literal["insufficient_balance"]


class Refund(CustomerRow, frozen=True, gc=False):
    table = "refunds"
    resource_name = "refund"
    updatable_columns = frozenset(
        {
            "idempotency_key",
            "provider_key",
            "status",
            "amount_minor",
            "provider_reference",
            "first_sent_at",
            "finished_at",
            "confirmed",
            "failure_reason",
            "replaced_by",
            "deferral_reason",
            "deferral_count",
            "deferred_references",
            "omitted_minor",
        }
    )

    id: str
    order_id: str
    payment_id: str | None
    """None for the part of an order that the wallet paid."""
    customer_id: str
    idempotency_key: str
    destination: Destination
    status: RefundState
    currency: str
    amount_minor: int
    reason: str
    created_at: datetime
    provider_reference: str | None = None
    first_sent_at: datetime | None = None
    finished_at: datetime | None = None
    confirmed: bool = False
    """Whether the provider has confirmed `status`."""
    failure_reason: str | None = None
    provider_key: str | None = None
    """The idempotency key of the first send. None if that was `id`, under 0.1.0."""
    metadata: dict[str, Any] = msgspec.field(default_factory=dict)
    replaces: str | None = None
    replaced_by: str | None = None
    deferral_reason: DeferralReason | None = None
    deferral_count: int = 0
    deferred_references: list[str] | None = None
    """The provider's ids of the attempts that failed for an insufficient balance."""
    omitted_minor: int = 0
    """The disputed amount that the request left out, until the dispute returns it."""
    omitted_destination: Destination | None = None

    @property
    def is_open(self) -> bool:
        return self.status in ("pending", "unknown")


class RefundFields(TypedDict, total=False):
    """The optional fields of a new `Refund`."""

    metadata: dict[str, Any]
    replaces: str
    omitted_minor: int
    omitted_destination: Destination


class PaymentReversal(CustomerRow, frozen=True, gc=False):
    """The amount per source that funded one payment's provider refunds and disputes."""

    table = "takebacks"
    key = "payment_id"
    updatable_columns = frozenset(
        {"case_minor", "order_minor", "wallet_minor", "debt_minor", "loss_minor"}
    )

    payment_id: str
    customer_id: str
    case_minor: int = 0
    order_minor: int = 0
    wallet_minor: int = 0
    debt_minor: int = 0
    loss_minor: int = 0


REFUNDS_BY_PAYMENT = Index(Refund, "payment_id", parent=Payment)
REFUNDS_BY_ORDER = Index(Refund, "order_id", parent=Order)
DEBTS_BY_CUSTOMER = Index(
    PaymentReversal,
    "customer_id",
    where="debt_minor > 0",
    predicate=lambda reversal: reversal.debt_minor > 0,
)
