"""Request and event models for payments."""

from datetime import datetime
from typing import Self

from pydantic import Field, JsonValue

from ledgerhook.processor.infrastructure.api.fields import (
    Body,
    Name,
    PositiveAmount,
    Reference,
    Text,
    Url,
    View,
)
from ledgerhook.processor.infrastructure.db.unit_of_work import UnitOfWork
from ledgerhook.processor.infrastructure.outbox.events import EventGroup
from ledgerhook.processor.money_movement.payments.fees import get_payment_fee
from ledgerhook.processor.money_movement.records.payments import (
    Classification,
    Payment,
    PaymentStatus,
)


class PaymentRequest(Body):
    provider: Name
    return_url: Url | None = Field(None, description="The redirect URL after payment.")
    description: Text | None = None
    provider_reference: Reference | None = Field(
        None, description="Adopts a payment that your own code created, with no provider call."
    )
    amount_minor: PositiveAmount | None = Field(
        None,
        description="Must equal the order's `external_minor`. Required when adopting a payment"
        " for an order that the wallet pays in part.",
    )
    receipt: dict[str, JsonValue] | None = Field(
        None, repr=False, description="Fiscal receipt data, in the provider's own format."
    )
    save_method: bool = Field(
        False, description="Save the payment method for later charges. Needs a recorded consent."
    )
    off_session: bool = Field(False, description="Charge the customer's saved method.")


class PaymentSummary(View):
    id: str
    order_id: str
    customer_id: str
    provider: str
    status: PaymentStatus
    classification: Classification | None
    currency: str
    amount_minor: int = Field(description="The requested amount.")
    received_minor: int
    fee_minor: int = Field(description="In `fee_currency`.")
    fee_currency: str | None = Field(None, description="Null if there is no fee.")
    refunded_minor: int = Field(description="Refunded through the provider.")
    refunding_minor: int = Field(description="Reserved by refunds in flight.")
    disputed_minor: int
    credited_minor: int = Field(description="Moved to the wallet by a refund or a case.")
    written_off_minor: int
    provider_reference: str | None
    checkout_reference: str | None
    off_session: bool
    created_at: datetime
    received_at: datetime | None

    @classmethod
    def build_view(cls, uow: UnitOfWork, row: Payment) -> Self:
        return cls.from_row(row, **cls._get_extra_fields(uow, row))

    @classmethod
    def _get_extra_fields(cls, uow: UnitOfWork, row: Payment) -> dict[str, object]:
        return {"fee_currency": get_payment_fee(uow, row).currency}


PAYMENT_EVENTS = EventGroup(
    PaymentSummary,
    "payment.authorized",
    "payment.failed",
    "payment.cancelled",
    "payment.unapplied",
)
