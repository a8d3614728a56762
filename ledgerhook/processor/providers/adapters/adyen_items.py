"""Adyen's notification items, mapped to provider updates. `eventDate` and `reason` are unsigned."""

from datetime import datetime
from typing import NamedTuple

import msgspec

from ledgerhook.processor.providers.amounts import Exponents
from ledgerhook.processor.providers.decoding import parse_provider_time
from ledgerhook.processor.providers.updates import (
    DisputeStatus,
    DisputeUpdate,
    IgnoredEventError,
    PaymentProgress,
    PaymentReceived,
    PaymentUpdate,
    ProviderUpdate,
    RefundUpdate,
    parse_internal_id,
)

EXPONENTS = Exponents({"CLP": 2, "CVE": 0, "IDR": 0, "ISK": 2})


class _DisputeStage(NamedTuple):
    """A dispute status, with the cumulative counts of withdrawals and reinstatements."""

    status: DisputeStatus
    withdrawal_count: int = 0
    reinstatement_count: int = 0


_DISPUTE_STAGES = {
    "REQUEST_FOR_INFORMATION": _DisputeStage("inquiry"),
    "NOTIFICATION_OF_CHARGEBACK": _DisputeStage("open"),
    "DISPUTE_OPENED_WITH_CHARGEBACK": _DisputeStage("open"),
    "CHARGEBACK": _DisputeStage("open", 1),
    "CHARGEBACK_REVERSED": _DisputeStage("open", 1, 1),
    "SECOND_CHARGEBACK": _DisputeStage("lost", 2, 1),
    "PREARBITRATION_WON": _DisputeStage("won"),
    "ISSUER_RESPONSE_TIMEFRAME_EXPIRED": _DisputeStage("won"),
    "PREARBITRATION_LOST": _DisputeStage("lost", 2, 1),
    "DISPUTE_DEFENSE_PERIOD_ENDED": _DisputeStage("lost"),
}
_REFUND_CODES = ("REFUND", "REFUND_FAILED", "REFUNDED_REVERSED")
_INSUFFICIENT_BALANCE_REASON = "insufficient in-process funds"
_VOID_CODES = ("CANCELLATION", "TECHNICAL_CANCEL", "EXPIRE")
_PAYMENT_REVERSAL_CODES = ("CANCEL_OR_REFUND", "CAPTURE_FAILED")
EVENT_CODES = (
    *("AUTHORISATION", "CAPTURE", "OFFER_CLOSED"),
    *_VOID_CODES,
    *_PAYMENT_REVERSAL_CODES,
    *_REFUND_CODES,
    *_DISPUTE_STAGES,
)


class _Amount(msgspec.Struct):
    value: int
    currency: str | None = None


class _AdditionalData(msgspec.Struct, rename="camel"):
    hmac_signature: str = ""


class NotificationItem(msgspec.Struct, rename="camel"):
    event_code: str
    success: str
    psp_reference: str
    merchant_account_code: str
    amount: _Amount
    original_reference: str | None = None
    merchant_reference: str | None = None
    event_date: object = None
    reason: object = None
    additional_data: _AdditionalData = msgspec.field(default_factory=_AdditionalData)

    def build_signing_string(self) -> str:
        return (
            f"{self.psp_reference}:{self.original_reference or ''}:{self.merchant_account_code}:"
            f"{self.merchant_reference or ''}:{self.amount.value}:{self.amount.currency or ''}:"
            f"{self.event_code}:{self.success}"
        )

    @property
    def is_ambiguous(self) -> bool:
        """Colons are not escaped when signing, so only `merchant_reference` may contain any."""
        return self.build_signing_string().count(":") != 7 + (self.merchant_reference or "").count(
            ":"
        )

    @property
    def occurred_at(self) -> datetime | None:
        return parse_provider_time(self.event_date)

    def build_update(self, *, manual_capture: bool) -> ProviderUpdate:
        code, is_success = self.event_code, self.success == "true"
        if code not in EVENT_CODES:
            raise IgnoredEventError("unknown_type")
        reference = self.original_reference or self.psp_reference
        payment_id = parse_internal_id("pay", self.merchant_reference)
        if code == "OFFER_CLOSED" or (code == "AUTHORISATION" and not is_success):
            return PaymentUpdate("failed", reference, payment_id=payment_id)
        if code == "REFUND" and not is_success:
            return self._build_refund_update(reference, is_success=False)
        if not is_success:
            raise IgnoredEventError("not_carried_out")
        if code == "AUTHORISATION" and self.amount.value == 0:
            raise IgnoredEventError("not_a_payment")  # a zero-amount card verification
        if manual_capture and code in ("AUTHORISATION", *_VOID_CODES):
            status: PaymentProgress = "cancelled" if code in _VOID_CODES else "authorized"
            return PaymentUpdate(status, reference, payment_id=payment_id)
        if code in ("AUTHORISATION", "CAPTURE"):
            return PaymentReceived(
                reference,
                *self._parse_amount(),
                payment_id=payment_id,
                occurred_at=self.occurred_at,
                is_separate_capture=manual_capture,
            )
        if stage := _DISPUTE_STAGES.get(code):
            amount_minor, currency = self._parse_amount()
            totals_minor = (
                stage.withdrawal_count * amount_minor,
                stage.reinstatement_count * amount_minor,
            )
            return DisputeUpdate(
                stage.status,
                reference,
                self.psp_reference,
                amount_minor,
                currency,
                *totals_minor,
                occurred_at=self.occurred_at,
            )
        # Under automatic capture the authorisation was posted to the ledger, so a void reverses it.
        return self._build_refund_update(
            reference, is_success=code == "REFUND" or code not in _REFUND_CODES
        )

    def _build_refund_update(self, payment_reference: str, *, is_success: bool) -> RefundUpdate:
        return RefundUpdate(
            "succeeded" if is_success else "failed",
            payment_reference,
            self.psp_reference,
            *self._parse_amount(),
            parse_internal_id("ref", self.merchant_reference),
            self.occurred_at,
            is_balance_insufficient=self.success != "true"
            and _INSUFFICIENT_BALANCE_REASON in str(self.reason).lower(),
        )

    def _parse_amount(self) -> tuple[int, str]:
        currency = self.amount.currency or ""
        return EXPONENTS.from_provider_units(self.amount.value, currency), currency
