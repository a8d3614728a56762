"""Request and event models for orders."""

import unicodedata
from datetime import datetime
from typing import Annotated, Any, Literal, Self

import msgspec
from pydantic import AfterValidator, Field, JsonValue, StringConstraints

from ledgerhook.processor.infrastructure.api.fields import (
    Amount,
    Body,
    CaseInsensitive,
    Currency,
    CustomerId,
    Name,
    PositiveAmount,
    Reference,
    View,
)
from ledgerhook.processor.money_movement.records.orders import OperationName, OrderState

MAX_METADATA_BYTES = 4096


def _validate_metadata_size(metadata: dict[str, JsonValue]) -> dict[str, JsonValue]:
    if len(msgspec.json.encode(metadata)) > MAX_METADATA_BYTES:
        raise ValueError(f"must be at most {MAX_METADATA_BYTES} bytes as JSON")
    return metadata


def _normalize_promo_code(code: str) -> str:
    code = "".join(unicodedata.normalize("NFKC", code).split()).upper()
    if not (0 < len(code) <= 64 and code.isprintable()):
        raise ValueError("must be 1 to 64 printable characters")
    return code


Metadata = Annotated[dict[str, JsonValue], AfterValidator(_validate_metadata_size)]
PromoCode = Annotated[str, StringConstraints(max_length=200), AfterValidator(_normalize_promo_code)]
"""Case-insensitive; whitespace is ignored."""


class FundShare(Body):
    name: Name
    amount_minor: PositiveAmount


class Choice(Body):
    """The parameters of an order. Carts and checkout sessions store them until it is created."""

    operation: Annotated[OperationName, CaseInsensitive]
    currency: Currency
    subtotal_minor: Amount | None = Field(None, description="For `goods` and `topup`.")
    plan: Name | None = None
    addon: Name | None = None
    entitlement_id: Reference | None = Field(
        None, description="The subscription to act on, if the customer has several."
    )
    apply: Annotated[Literal["at_expiry", "now"], CaseInsensitive] | None = Field(
        None, description="When an `upgrade` or `downgrade` takes effect; by default at expiry."
    )
    discount_minor: Amount = 0
    promo_code: PromoCode | None = None
    use_wallet: bool = Field(True, description="Whether the wallet pays first.")
    expires_in_seconds: Annotated[int, Field(strict=True, ge=1, le=90 * 86400)] | None = Field(
        None, description="By default an hour, or longer for a slow payment method."
    )
    fund: FundShare | None = None
    test: bool = Field(False, description="Posted as usual, but contributes to no fund.")
    metadata: Metadata = Field({})

    def to_dict(self) -> dict[str, Any]:
        return self.model_dump(mode="json", include=set(Choice.model_fields), exclude_defaults=True)


class OrderRequest(Choice):
    customer_id: CustomerId
    reference: Reference | None = Field(
        None, description="Your own id for the order, unique among all orders."
    )

    @classmethod
    def from_choice(cls, customer_id: str, choice: dict[str, Any]) -> Self:
        return cls(customer_id=customer_id, **choice)


class OrderSummary(View):
    id: str
    reference: str | None = None
    customer_id: str
    operation: OperationName
    state: OrderState
    plan: str | None
    addon: str | None
    entitlement_id: str | None
    promo_code: str | None
    currency: str
    subtotal_minor: int
    discount_minor: int
    wallet_minor: int
    external_minor: int
    paid_minor: int = Field(description="Including the wallet part.")
    refunded_minor: int
    lost_minor: int = Field(description="Reversed by lost disputes.")
    payment_id: str | None = Field(description="The payment that settled the order.")
    fund_name: str | None
    fund_minor: int
    test: bool
    metadata: dict[str, Any]
    created_at: datetime
    expires_at: datetime
    paid_at: datetime | None
    fulfilled_at: datetime | None
