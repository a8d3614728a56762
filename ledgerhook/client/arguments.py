"""The optional arguments of calls, for type checkers. The server validates them."""

from datetime import date
from typing import Any, TypedDict


class Once(TypedDict, total=False):
    idempotency_key: str | None
    """Pass a stable key, such as a cart id, to stay idempotent across restarts of the caller."""


class OrderOptions(Once, total=False):
    reference: str
    subtotal_minor: int
    plan: str
    discount_minor: int
    promo_code: str
    use_wallet: bool
    expires_in_seconds: int
    fund: dict[str, Any]
    test: bool
    metadata: dict[str, Any]


class PaymentOptions(Once, total=False):
    return_url: str
    description: str
    receipt: dict[str, Any]
    provider_reference: str
    amount_minor: int


class RefundOptions(Once, total=False):
    amount_minor: int
    destination: str
    metadata: dict[str, Any]


class RefundBatchItemArguments(TypedDict, total=False):
    payment_id: str
    order_id: str
    order_reference: str
    amount_minor: int
    currency: str


class EndpointOptions(TypedDict, total=False):
    event_types: list[str] | None
    fulfills: bool
    enabled: bool
    secret: str


class ClaimOptions(Once, total=False):
    limit: int
    lease_seconds: int
    wait_seconds: int


class Filters(TypedDict, total=False):
    customer_id: str
    created_from: date
    created_before: date


class OrderFilters(Filters, total=False):
    reference: str
    state: str
    operation: str


class PaymentFilters(Filters, total=False):
    order_id: str
    status: str
    provider_reference: str


class CaseFilters(Filters, total=False):
    status: str
    type: str
