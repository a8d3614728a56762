"""The provider-independent records that a fake provider stores."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from decimal import Decimal


def get_unix_time():
    return int(time.time())


def format_iso_timestamp(seconds):
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%S.000Z")


def format_decimal(amount_minor):
    return f"{amount_minor // 100}.{amount_minor % 100:02}"


def parse_minor_units(text):
    return int(Decimal(str(text)) * 100)


@dataclass(slots=True)
class Checkout:
    id: str
    url: str
    amount_minor: int
    currency: str
    request: dict
    """The parameters of the request that created the checkout."""
    status: str = "open"  # open, complete, expired
    payment_id: str | None = None
    created_at: int = field(default_factory=get_unix_time)


@dataclass(slots=True)
class Payment:
    id: str
    amount_minor: int
    currency: str
    request: dict
    checkout: Checkout | None = None
    status: str = "pending"  # pending, succeeded, failed
    fee_minor: int = 0
    saved_method: str | None = None
    refunds: list[Refund] = field(default_factory=list)
    disputes: list[Dispute] = field(default_factory=list)
    created_at: int = field(default_factory=get_unix_time)

    @property
    def refunded_minor(self):
        return sum(refund.amount_minor for refund in self.refunds if refund.status != "failed")

    @property
    def withdrawn_minor(self):
        return sum(dispute.amount_minor for dispute in self.disputes if dispute.is_withdrawn)

    @property
    def held_minor(self):
        """The amount of this payment that remains at the provider, before fees."""
        if self.status != "succeeded":
            return 0
        return self.amount_minor - self.refunded_minor - self.withdrawn_minor

    @property
    def fees_minor(self):
        payment_fee_minor = self.fee_minor if self.status == "succeeded" else 0
        return payment_fee_minor + sum(dispute.fee_minor for dispute in self.disputes)


@dataclass(slots=True)
class Refund:
    id: str
    payment: Payment = field(repr=False)
    amount_minor: int
    request: dict
    """Empty for a refund made in the dashboard."""
    status: str  # pending, succeeded, failed
    created_at: int = field(default_factory=get_unix_time)


@dataclass(slots=True)
class Dispute:
    id: str
    payment: Payment = field(repr=False)
    amount_minor: int
    status: str  # inquiry, inquiry_closed, open, won, lost
    is_withdrawn: bool = False
    fee_minor: int = 0
    balance_transactions: list[tuple[int, int]] = field(default_factory=list)
    """Each change to the merchant's balance, as (signed amount, fee)."""
    created_at: int = field(default_factory=get_unix_time)


@dataclass(frozen=True, slots=True)
class Delivery:
    """One webhook. Like a real retry, it is signed again on each access to `headers`."""

    type: str
    body: bytes
    signer: Callable[[bytes], dict] = field(repr=False)

    @property
    def headers(self):
        return {"Content-Type": "application/json", **self.signer(self.body)}


class DeliveryList(list):
    """The webhooks of one action; `id` identifies its payment, refund or dispute."""

    def __init__(self, subject_id, deliveries):
        super().__init__(deliveries)
        self.id = subject_id
