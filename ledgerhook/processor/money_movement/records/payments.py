"""Payments and their history."""

from datetime import datetime
from typing import ClassVar, Literal

from ledgerhook.processor.infrastructure.db.loaders import Index
from ledgerhook.processor.infrastructure.db.rows import CustomerRow, Row
from ledgerhook.processor.infrastructure.db.unit_of_work import UnitOfWork
from ledgerhook.processor.money_movement.records.orders import Order

Classification = Literal[
    "duplicate",
    "mismatch",
    "double_payment",
    "underpayment",
    "overpayment",
    "wallet_unavailable",
    "unfulfillable",
    "late",
    "paid",
]
PaymentStatus = Literal["pending", "authorized", "failed", "cancelled", "succeeded"]

CHARGES, CONFIRMATIONS = "charges", "confirmations"
"""Queues whose subject is a payment."""


class Payment(CustomerRow, frozen=True, gc=False):
    table = "payment_intents"
    resource_name = "payment"
    updatable_columns = frozenset(
        {
            "status",
            "currency",
            "provider_reference",
            "checkout_reference",
            "checkout_url",
            "classification",
            "received_minor",
            "received_at",
            "fee_minor",
            "fee_currency",
            "fee_reported_at",
            "fee_received_at",
            "fee_correction_count",
            "refunded_minor",
            "disputed_minor",
            "lost_minor",
            "refunding_minor",
            "credited_minor",
            "written_off_minor",
            "details",
        }
    )
    encrypted_columns = ("checkout_url", "receipt")

    id: str
    order_id: str
    customer_id: str
    provider: str
    idempotency_key: str
    status: PaymentStatus
    currency: str
    amount_minor: int
    created_at: datetime
    provider_reference: str | None = None
    checkout_reference: str | None = None
    checkout_url: bytes | None = None
    classification: Classification | None = None
    received_minor: int = 0
    received_at: datetime | None = None
    fee_minor: int = 0
    fee_currency: str | None = None
    """None if 0.1.0 posted the fee, so read it with `get_payment_fee`."""
    fee_reported_at: datetime | None = None
    fee_received_at: datetime | None = None
    """When the report of `fee_reported_at` arrived. It orders reports with equal times."""
    fee_correction_count: int = 0
    refunded_minor: int = 0
    """Refunded through the provider."""
    disputed_minor: int = 0
    """Withdrawn by disputes and not reinstated."""
    lost_minor: int = 0
    """The part of `disputed_minor` whose disputes are lost."""
    refunding_minor: int = 0
    """Reserved by refunds in flight."""
    credited_minor: int = 0
    """Moved to the customer's wallet by a refund or a case."""
    written_off_minor: int = 0
    details: dict[str, str] | None = None
    receipt: bytes | None = None
    consent_id: str | None = None
    off_session: bool = False

    @property
    def is_open(self) -> bool:
        """Whether money is still expected. A decline is not final: another card can follow."""
        return self.status not in ("succeeded", "cancelled")

    @property
    def external_identity(self) -> tuple[str, str]:
        """What identifies the payment also when it is adopted again after a restore."""
        return self.provider, self.provider_reference or self.id


class PaymentEvent(Row, frozen=True, gc=False):
    table = "payment_events"
    key: ClassVar[str | None] = None
    on_conflict = "DO NOTHING"

    payment_id: str
    provider_event_id: str | None
    type: str
    amount_minor: int | None
    currency: str | None
    created_at: datetime


class StoredPaymentEvent(PaymentEvent, frozen=True, gc=False):
    key = "position"

    position: int


PAYMENTS_BY_ORDER = Index(Payment, "order_id", parent=Order)
PAYMENT_BY_KEY = Index(Payment, "idempotency_key", "provider", unique="one_payment_per_key")
PAYMENT_BY_REFERENCE = Index(
    Payment, "provider_reference", "provider", unique="one_payment_per_reference"
)
PAYMENT_BY_CHECKOUT = Index(
    Payment,
    "checkout_reference",
    "provider",
    unprotected="the reference is committed before the customer receives the checkout URL",
)
EVENTS_BY_PAYMENT = Index(StoredPaymentEvent, "payment_id", parent=Payment)


def record_payment_event(
    uow: UnitOfWork,
    payment: Payment,
    event_id: str,
    type: str,
    amount_minor: int | None = None,
    currency: str | None = None,
) -> None:
    """Add a `PaymentEvent`. `event_id` is the provider's, or our row's id for our own action."""
    currency = None if amount_minor is None else currency or payment.currency
    uow.add(PaymentEvent(payment.id, event_id, type, amount_minor, currency, uow.now))


def get_payment_signal_name(provider: str, provider_reference: str) -> str:
    """Return the name of the signal that resumes updates that arrived before their payment.

    It is sent when the payment is registered and when it succeeds.
    """
    return f"{provider}:{provider_reference}"
