"""The subset of Stripe's objects that the adapter parses, mapped to provider updates.

`occurred_at` is the time of the event. It is None for a fetched object, which supplies its own.
"""

from collections.abc import Sequence
from datetime import datetime

import msgspec

from ledgerhook.processor.providers.amounts import Exponents
from ledgerhook.processor.providers.decoding import parse_provider_time
from ledgerhook.processor.providers.updates import (
    DisputeStatus,
    DisputeUpdate,
    IgnoredEventError,
    InvalidPayloadError,
    PaymentProgress,
    PaymentReceived,
    PaymentUpdate,
    ProviderUpdate,
    RefundStatus,
    RefundUpdate,
    is_identifier,
)

PAYMENT_KEY = "ledgerhook_payment_id"
REFUND_KEY = "ledgerhook_refund_id"
EXPONENTS = Exponents({"ISK": 2, "UGX": 2, "MGA": 0})


def _parse_amount(amount: int | None, currency: str | None) -> tuple[int, str]:
    if amount is None or currency is None:
        raise InvalidPayloadError("the amount or the currency is missing")
    return EXPONENTS.from_provider_units(amount, currency.upper()), currency.upper()


def _parse_identifier(value: object) -> str | None:
    """Return `value` if it can be an id. Other systems' objects hold arbitrary values."""
    return str(value) if is_identifier(value) else None


class StripeObject(msgspec.Struct, kw_only=True):
    id: str
    created: object = None
    metadata: dict[str, object] | None = None

    def get_metadata_value(self, key: str) -> str | None:
        return _parse_identifier((self.metadata or {}).get(key))


class BalanceTransaction(msgspec.Struct):
    amount: int
    currency: str
    fee: int = 0
    created: object = None


_INTENT_PROGRESS: dict[str, PaymentProgress] = {
    "payment_intent.processing": "pending",
    "payment_intent.requires_action": "pending",
    "payment_intent.amount_capturable_updated": "authorized",
    "payment_intent.payment_failed": "failed",
    "payment_intent.canceled": "cancelled",
}


class _LatestCharge(msgspec.Struct):
    created: object = None
    balance_transaction: str | BalanceTransaction | None = None


class PaymentIntent(StripeObject):
    currency: str
    amount: int | None = None
    amount_received: int | None = None
    setup_future_usage: str | None = None
    customer: object = None
    payment_method: object = None
    latest_charge: str | _LatestCharge | None = None

    def build_updates(
        self, event_type: str, occurred_at: datetime | None
    ) -> Sequence[ProviderUpdate]:
        payment_id = self.get_metadata_value(PAYMENT_KEY)
        method = (
            f"{self.customer} {self.payment_method}"
            if self.customer and self.payment_method
            else None
        )
        is_method_saved = self.setup_future_usage == "off_session"
        charged_method = None if is_method_saved else method
        if event_type in _INTENT_PROGRESS:
            return [
                PaymentUpdate(
                    _INTENT_PROGRESS[event_type], self.id, None, payment_id, charged_method
                )
            ]
        # Stripe always sends `amount_received`; emulators such as localstripe leave it out.
        amount = self.amount if self.amount_received is None else self.amount_received
        fee_minor, fee_currency = self._get_fee()
        return [
            PaymentReceived(
                self.id,
                *_parse_amount(amount, self.currency),
                payment_id=payment_id,
                occurred_at=occurred_at or self._get_charge_time(),
                fee_minor=fee_minor,
                fee_currency=fee_currency,
                fee_reported_at=occurred_at,
                saved_method=method if is_method_saved else None,
                charged_method=charged_method,
            )
        ]

    def _get_charge_time(self) -> datetime | None:
        """Return the time of the capture if it was fetched, else of the charge or the intent."""
        created = self.created
        if isinstance(charge := self.latest_charge, _LatestCharge):
            created = charge.created or created
            if isinstance(charge.balance_transaction, BalanceTransaction):
                created = charge.balance_transaction.created or created
        return parse_provider_time(created)

    def _get_fee(self) -> tuple[int | None, str | None]:
        """Return the fee and its currency, if the intent was fetched with its charge expanded."""
        if isinstance(self.latest_charge, _LatestCharge):
            transaction = self.latest_charge.balance_transaction
            if isinstance(transaction, BalanceTransaction):
                return _parse_amount(transaction.fee, transaction.currency)
        return None, None


class Charge(StripeObject):
    currency: str
    amount: int
    captured: bool
    amount_captured: int | None = None
    payment_intent: str | None = None

    def build_updates(
        self, event_type: str, occurred_at: datetime | None
    ) -> Sequence[ProviderUpdate]:
        reference, payment_id = self.payment_intent or self.id, self.get_metadata_value(PAYMENT_KEY)
        if event_type == "charge.failed":
            return [PaymentUpdate("failed", reference, payment_id=payment_id)]
        if not self.captured:
            return [PaymentUpdate("authorized", reference, payment_id=payment_id)]
        amount = self.amount if self.amount_captured is None else self.amount_captured
        amount_and_currency = _parse_amount(amount, self.currency)
        occurred_at = occurred_at or parse_provider_time(self.created)
        return [
            PaymentReceived(
                reference, *amount_and_currency, payment_id=payment_id, occurred_at=occurred_at
            )
        ]


_SESSION_PROGRESS: dict[str, PaymentProgress] = {
    "checkout.session.async_payment_failed": "failed",
    "checkout.session.expired": "cancelled",
}


class Session(StripeObject):
    mode: str = "payment"
    payment_status: str | None = None
    payment_intent: str | None = None
    client_reference_id: object = None
    amount_total: int | None = None
    currency: str | None = None
    url: str | None = None

    def build_updates(
        self, event_type: str, occurred_at: datetime | None
    ) -> Sequence[ProviderUpdate]:
        if self.mode != "payment" or self.payment_status == "no_payment_required":
            raise IgnoredEventError("not_a_payment")
        payment_id = self.get_metadata_value(PAYMENT_KEY) or _parse_identifier(
            self.client_reference_id
        )
        if event_type in _SESSION_PROGRESS or self.payment_status != "paid":
            status = _SESSION_PROGRESS.get(event_type, "pending")
            return [PaymentUpdate(status, self.payment_intent, self.id, payment_id)]
        if self.payment_intent is None:
            raise InvalidPayloadError("a paid session has no `payment_intent`")
        amount_and_currency = _parse_amount(self.amount_total, self.currency)
        return [
            PaymentReceived(
                self.payment_intent, *amount_and_currency, self.id, payment_id, occurred_at
            )
        ]


class _ChargeAdjustment(StripeObject):
    amount: int
    currency: str
    status: str
    payment_intent: str | None = None
    charge: str | None = None

    @property
    def payment_reference(self) -> str:
        return self.payment_intent or self.charge or ""


_REFUND_STATUSES: dict[str, RefundStatus] = {
    "succeeded": "succeeded",
    "failed": "failed",
    "canceled": "failed",
}


class Refund(_ChargeAdjustment):
    pending_reason: str | None = None
    failure_reason: str | None = None

    def build_update(self, occurred_at: datetime | None = None) -> RefundUpdate:
        status = _REFUND_STATUSES.get(self.status, "pending")
        if status != "failed":  # the object has no time of its failure
            occurred_at = occurred_at or parse_provider_time(self.created)
        amount_and_currency = _parse_amount(self.amount, self.currency)
        reason = {"pending": self.pending_reason, "failed": self.failure_reason}.get(status)
        return RefundUpdate(
            status,
            self.payment_reference,
            self.id,
            *amount_and_currency,
            self.get_metadata_value(REFUND_KEY),
            occurred_at,
            is_balance_insufficient=reason == "insufficient_funds",
        )

    def build_updates(
        self, event_type: str, occurred_at: datetime | None
    ) -> Sequence[ProviderUpdate]:
        return [self.build_update(occurred_at)]


_DISPUTE_STATUSES: dict[str, DisputeStatus] = {
    "warning_needs_response": "inquiry",
    "warning_under_review": "inquiry",
    "warning_closed": "closed",
    "prevented": "closed",
    "won": "won",
    "lost": "lost",
}


class Dispute(_ChargeAdjustment):
    balance_transactions: list[BalanceTransaction] = []

    def build_updates(
        self, event_type: str, occurred_at: datetime | None
    ) -> Sequence[ProviderUpdate]:
        amount_minor, currency = _parse_amount(self.amount, self.currency)
        transactions = self.balance_transactions

        def sum_transactions(sign: int) -> int:
            # A balance transaction is in the account's currency, which can differ from the
            # payment's.
            return sum(
                _parse_amount(abs(transaction.amount), currency)[0]
                if transaction.currency.upper() == currency
                else amount_minor
                for transaction in transactions
                if transaction.amount * sign > 0
            )

        reinstated_minor = sum_transactions(1) or amount_minor * event_type.endswith(
            "funds_reinstated"
        )
        withdrawn_minor = sum_transactions(-1) or amount_minor * event_type.endswith(
            "funds_withdrawn"
        )
        status = _DISPUTE_STATUSES.get(self.status, "open")
        if self.status == "prevented" and withdrawn_minor > reinstated_minor:
            status = "lost"  # prevented by refunding the payment
        fees_minor = [
            _parse_amount(transaction.fee, transaction.currency)[0] for transaction in transactions
        ]
        creation_times = map(
            parse_provider_time,
            [self.created, *(transaction.created for transaction in transactions)],
        )
        occurred_at = occurred_at or max(filter(None, creation_times), default=None)
        return [
            DisputeUpdate(
                status,
                self.payment_reference,
                self.id,
                amount_minor,
                currency,
                withdrawn_minor=withdrawn_minor,
                reinstated_minor=reinstated_minor,
                fee_minor=sum(fee for fee in fees_minor if fee > 0),
                fee_returned_minor=-sum(fee for fee in fees_minor if fee < 0),
                fee_currency=transactions[0].currency.upper() if transactions else None,
                occurred_at=occurred_at,
            )
        ]


type EventObject = PaymentIntent | Charge | Session | Refund | Dispute


def _map_event_types(
    model: type[EventObject], prefix: str, names: str
) -> dict[str, type[EventObject]]:
    return {f"{prefix}.{name}": model for name in names.split()}


# `charge.refunded` is left out: its amount is cumulative, and each refund has events of its own.
EVENT_MODELS: dict[str, type[EventObject]] = {
    **dict.fromkeys(["payment_intent.succeeded", *_INTENT_PROGRESS], PaymentIntent),
    **_map_event_types(Charge, "charge", "succeeded captured failed"),
    **_map_event_types(
        Session,
        "checkout.session",
        "completed async_payment_succeeded async_payment_failed expired",
    ),
    **_map_event_types(Refund, "refund", "created updated failed"),
    **_map_event_types(Refund, "charge.refund", "updated"),
    **_map_event_types(
        Dispute, "charge.dispute", "created updated closed funds_withdrawn funds_reinstated"
    ),
}
