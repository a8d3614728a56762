"""Orders and their fulfillment operations."""

from datetime import datetime
from typing import Any, Literal

from ledgerhook.processor.infrastructure.db.loaders import Index
from ledgerhook.processor.infrastructure.db.rows import CustomerRow

OrderState = Literal[
    "draft",
    "pending",
    "paid",
    "fulfilled",
    "cancelled",
    "expired",
    "partially_refunded",
    "refunded",
]
OperationName = Literal[
    "goods",
    "topup",
    "purchase",
    "trial",
    "extension",
    "renewal",
    "upgrade",
    "downgrade",
    "addon",
    "gift",
]


class Order(CustomerRow, frozen=True, gc=False):
    table = "orders"
    resource_name = "order"
    updatable_columns = frozenset(
        {
            "state",
            "expires_at",
            "payment_id",
            "paid_minor",
            "refunded_minor",
            "wallet_refunded_minor",
            "lost_minor",
            "unrefundable_minor",
            "paid_at",
            "fulfilled_at",
            "watched",
        }
    )

    id: str
    customer_id: str
    idempotency_key: str
    operation: OperationName
    state: OrderState
    currency: str
    subtotal_minor: int
    discount_minor: int
    wallet_minor: int
    external_minor: int
    created_at: datetime
    expires_at: datetime
    expiry_chosen: bool
    test: bool
    metadata: dict[str, Any]
    fund_name: str | None = None
    fund_minor: int = 0
    payment_id: str | None = None
    paid_minor: int = 0
    refunded_minor: int = 0
    wallet_refunded_minor: int = 0
    lost_minor: int = 0
    unrefundable_minor: int = 0
    paid_at: datetime | None = None
    fulfilled_at: datetime | None = None
    promo_code: str | None = None
    terms: dict[str, Any] | None = None
    """A snapshot of the purchased catalog item, taken when the order was priced."""
    watched: bool = False
    """Whether settlement hooks, such as a referral's, may apply to this order."""
    reference: str | None = None

    @property
    def plan(self) -> str | None:
        return self.terms.get("plan") if self.terms else None

    @property
    def addon(self) -> str | None:
        return self.terms.get("addon") if self.terms else None

    @property
    def entitlement_id(self) -> str | None:
        return self.terms.get("entitlement_id") if self.terms else None

    @property
    def total_minor(self) -> int:
        return self.subtotal_minor - self.discount_minor

    @property
    def is_open(self) -> bool:
        return self.state in ("draft", "pending")

    @property
    def is_reversed(self) -> bool:
        """Whether the order is fully refunded or has a lost dispute, which revokes its purchase."""
        return self.state == "refunded" or self.lost_minor > 0


class Fulfillment(CustomerRow, frozen=True, gc=False):
    table = "fulfillments"
    resource_name = "fulfillment"

    id: str
    order_id: str
    customer_id: str
    operation: OperationName
    created_at: datetime


ORDER_BY_KEY = Index(Order, "customer_id", "idempotency_key")
ORDER_BY_REFERENCE = Index(Order, "reference", unique="one_order_per_reference")
FULFILLMENTS_BY_ORDER = Index(Fulfillment, "order_id", parent=Order)
