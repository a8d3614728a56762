"""The provider updates that adapters return, each keyed by the provider's transaction id.

Amounts are in Ledgerhook's minor units, and currencies in upper case. An update validates its
fields on construction, so an adapter cannot return one that cannot be posted to the ledger.
"""

import re
from collections.abc import Callable
from datetime import datetime
from functools import cache, partial
from typing import Any, Literal

import msgspec

from ledgerhook.processor.base.currencies import MAX_AMOUNT_MINOR

_CURRENCY_PATTERN = re.compile(r"[A-Z]{3}")


class InvalidPayloadError(Exception):
    """An authenticated event that cannot be parsed. It is dead-lettered with this reason."""


class IgnoredEventError(Exception):
    """An event with no effect on the ledger. It is stored with this reason."""


def is_identifier(text: object) -> bool:
    return isinstance(text, str) and 0 < len(text) <= 255 and text.isprintable()


def parse_internal_id(prefix: str, text: object) -> str | None:
    """Return `text` if it is an id with `prefix`. Other systems' payments hold arbitrary values."""
    return str(text) if is_identifier(text) and str(text).startswith(f"{prefix}_") else None


class _ValidatedUpdate(msgspec.Struct, frozen=True, gc=False):
    def __post_init__(self) -> None:
        for name, is_valid, rule in _get_validation_rules(self.__struct_fields__):
            value = getattr(self, name)
            if value is not None and not is_valid(value):
                raise InvalidPayloadError(f"{name} must be {rule}")


def _is_amount(minimum: int, value: object) -> bool:
    return type(value) is int and minimum <= value <= MAX_AMOUNT_MINOR


@cache
def _get_validation_rules(names: tuple[str, ...]) -> list[tuple[str, Callable[[Any], object], str]]:
    """Return the field name, validator and requirement for each of `names`, by its suffix."""
    rules: list[tuple[str, Callable[[Any], object], str]] = []
    for name in names:
        if name.endswith("_minor"):
            minimum = 1 if name == "amount_minor" else 0
            rules.append(
                (name, partial(_is_amount, minimum), f"a whole number from {minimum} to 10^15")
            )
        elif name.endswith("currency"):
            rules.append((name, _CURRENCY_PATTERN.fullmatch, "three letters"))
        elif name.endswith(("reference", "_id")):
            rules.append((name, is_identifier, "1 to 255 printable characters"))
    return rules


PaymentProgress = Literal["pending", "authorized", "failed", "cancelled"]


class PaymentUpdate(_ValidatedUpdate, frozen=True):
    """A change of a payment's status in which no funds are received."""

    status: PaymentProgress
    reference: str | None = None
    checkout_reference: str | None = None
    payment_id: str | None = None
    """Ledgerhook's id, if the provider echoes it."""
    charged_method: str | None = None
    """The token of the saved method, if this is an off-session charge."""

    def __repr__(self) -> str:
        return f"PaymentUpdate({self.status!r}, {self.reference!r}, {self.payment_id!r})"


class PaymentReceived(_ValidatedUpdate, frozen=True):
    reference: str
    amount_minor: int
    currency: str
    checkout_reference: str | None = None
    payment_id: str | None = None
    occurred_at: datetime | None = None
    fee_minor: int | None = None
    """The total fee, which replaces an earlier one. None if the provider does not report it."""
    fee_currency: str | None = None
    fee_reported_at: datetime | None = None
    """The time of this report by the provider's clock, which orders corrections of the fee."""
    details: dict[str, str] | None = None
    saved_method: str | None = None
    """The token with which the adapter can charge this payment method again."""
    charged_method: str | None = None
    """The token of the saved method, if this is an off-session charge."""
    is_separate_capture: bool = False
    """Whether each event that reports this payment is another capture, and not a repetition."""

    def __repr__(self) -> str:
        return f"PaymentReceived({self.reference!r}, {self.amount_minor}, {self.currency!r})"


class UnconfirmedUpdate(_ValidatedUpdate, frozen=True):
    """The payment changed, and its state must be fetched from the provider's API."""

    reference: str


RefundStatus = Literal["pending", "succeeded", "failed"]


class RefundUpdate(_ValidatedUpdate, frozen=True):
    """A refund's status. `failed` is terminal, and may follow `succeeded`."""

    status: RefundStatus
    payment_reference: str
    reference: str
    amount_minor: int
    currency: str
    refund_id: str | None = None
    """Ledgerhook's id, if the provider echoes it."""
    occurred_at: datetime | None = None
    is_balance_insufficient: bool = False
    """Whether it is pending, or has failed, because the merchant's balance does not cover it."""


class PaymentReduced(_ValidatedUpdate, frozen=True):
    """The remaining amount of a payment, from a provider whose refunds have no ids."""

    payment_reference: str
    remaining_minor: int


DisputeStatus = Literal["inquiry", "closed", "open", "won", "lost"]
"""`closed` is an inquiry that ended without becoming a dispute."""


class DisputeUpdate(_ValidatedUpdate, frozen=True):
    """A dispute's status. Totals are cumulative, so updates can be merged in any order."""

    status: DisputeStatus
    payment_reference: str
    reference: str
    amount_minor: int
    currency: str
    withdrawn_minor: int = 0
    reinstated_minor: int = 0
    fee_minor: int = 0
    fee_returned_minor: int = 0
    fee_currency: str | None = None
    fee_reported_at: datetime | None = None
    """If set, the fee replaces one reported earlier, even if it is lower."""
    occurred_at: datetime | None = None


type ProviderUpdate = (
    PaymentUpdate
    | PaymentReceived
    | UnconfirmedUpdate
    | RefundUpdate
    | PaymentReduced
    | DisputeUpdate
)
