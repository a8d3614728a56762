"""The subset of YooKassa's objects that the adapter parses, mapped to provider updates."""

from typing import Annotated, Any

import msgspec

from ledgerhook.processor.providers.adapter import Receipt, decode_payload
from ledgerhook.processor.providers.amounts import (
    format_decimal_amount,
    parse_decimal_amount,
    parse_fraction,
    prorate_amount,
)
from ledgerhook.processor.providers.decoding import parse_provider_time
from ledgerhook.processor.providers.updates import (
    InvalidPayloadError,
    PaymentReceived,
    PaymentUpdate,
    RefundStatus,
    RefundUpdate,
    parse_internal_id,
)

PAYMENT_KEY = "ledgerhook_payment_id"
REFUND_KEY = "ledgerhook_refund_id"
_CANCELLATION_REASONS = ("expired_on_confirmation", "expired_on_capture", "canceled_by_merchant")
_REFUND_STATUSES: dict[str, RefundStatus] = {"succeeded": "succeeded", "canceled": "failed"}


def format_money(amount_minor: int, currency: str) -> dict[str, str]:
    return {"value": format_decimal_amount(amount_minor, currency), "currency": currency}


class _Amount(msgspec.Struct):
    value: str
    currency: str

    @property
    def amount_minor(self) -> int:
        return parse_decimal_amount(self.value, self.currency)


class _PaymentMethod(msgspec.Struct):
    id: str | None = None
    saved: bool = False


class _Cancellation(msgspec.Struct):
    reason: str = ""


class PaymentObject(msgspec.Struct):
    id: str
    status: str
    amount: _Amount
    test: bool
    income_amount: _Amount | None = None
    captured_at: object = None
    payment_method: _PaymentMethod = msgspec.field(default_factory=_PaymentMethod)
    cancellation_details: _Cancellation = msgspec.field(default_factory=_Cancellation)
    metadata: dict[str, Any] = {}

    def build_update(self) -> PaymentUpdate | PaymentReceived:
        payment_id = parse_internal_id("pay", self.metadata.get(PAYMENT_KEY))
        # A method has the id of the payment that saved it.
        method = self.payment_method
        charged_method = method.id if method.saved and method.id != self.id else None
        if self.status == "pending":
            return PaymentUpdate("pending", self.id, None, payment_id, charged_method)
        if self.status == "waiting_for_capture":
            return PaymentUpdate("authorized", self.id, payment_id=payment_id)
        if self.status == "canceled":
            is_cancelled = self.cancellation_details.reason in _CANCELLATION_REASONS
            return PaymentUpdate(
                "cancelled" if is_cancelled else "failed", self.id, payment_id=payment_id
            )
        if self.status != "succeeded":
            raise InvalidPayloadError("the payment's `status` is unknown")
        fee_minor, income = None, self.income_amount
        if income and income.currency == self.amount.currency:
            fee_minor = self.amount.amount_minor - income.amount_minor
        return PaymentReceived(
            self.id,
            self.amount.amount_minor,
            self.amount.currency,
            payment_id=payment_id,
            occurred_at=parse_provider_time(self.captured_at),
            fee_minor=fee_minor,
            saved_method=method.id if method.saved else None,
            charged_method=charged_method,
        )


class RefundObject(msgspec.Struct):
    id: str
    payment_id: str
    status: str
    amount: _Amount
    created_at: object = None
    metadata: dict[str, Any] = {}
    cancellation_details: dict[str, Any] | None = None

    @property
    def refund_id(self) -> str | None:
        return parse_internal_id("ref", self.metadata.get(REFUND_KEY))

    def build_update(self) -> RefundUpdate:
        status, amount = _REFUND_STATUSES.get(self.status, "pending"), self.amount
        # The object has no time of its failure.
        occurred_at = None if status == "failed" else parse_provider_time(self.created_at)
        reason = (self.cancellation_details or {}).get("reason")
        return RefundUpdate(
            status,
            self.payment_id,
            self.id,
            amount.amount_minor,
            amount.currency,
            self.refund_id,
            occurred_at,
            is_balance_insufficient=status == "failed" and reason == "insufficient_funds",
        )


class _Price(msgspec.Struct):
    value: str | int | float


class _ReceiptItem(msgspec.Struct):
    amount: _Price
    quantity: str | int | float


class _Receipt(msgspec.Struct):
    items: Annotated[list[_ReceiptItem], msgspec.Meta(min_length=1)]


def prorate_receipt(receipt: Receipt, amount_minor: int, currency: str) -> Receipt:
    totals_minor = [
        round(
            parse_decimal_amount(str(item.amount.value), currency)
            * parse_fraction(str(item.quantity))
        )
        for item in decode_payload(msgspec.json.encode(receipt), _Receipt).items
    ]
    if sum(totals_minor) == amount_minor:
        return receipt
    items = [
        item | {"quantity": "1", "amount": format_money(share_minor, currency)}
        for item, share_minor in zip(
            receipt["items"], prorate_amount(amount_minor, totals_minor), strict=True
        )
        if share_minor
    ]
    return receipt | {"items": items}
