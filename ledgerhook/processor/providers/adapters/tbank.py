"""T-Bank. `Token` does not sign field boundaries, so only `GetState` results are posted."""

import hashlib
import ssl
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from typing import Annotated, Any

import msgspec
from pydantic import AfterValidator, Field

from ledgerhook.processor.infrastructure.api.fields import Body, Reference
from ledgerhook.processor.infrastructure.http import HttpClient
from ledgerhook.processor.providers.adapter import (
    AcceptedWebhook,
    Adapter,
    Checkout,
    CheckoutRequest,
    IncomingEvent,
    InvalidSignatureError,
    PaymentSnapshot,
    Receipt,
    RefundRequest,
    SupportsPolling,
    SupportsReceipts,
    SupportsRefunds,
    decode_payload,
)
from ledgerhook.processor.providers.amounts import prorate_amount
from ledgerhook.processor.providers.calls import (
    AmbiguousLookupError,
    InsufficientBalanceError,
    ProviderDeclinedError,
    UnknownOutcomeError,
    call_provider,
)
from ledgerhook.processor.providers.fields import ReturnSettings, Secret
from ledgerhook.processor.providers.updates import (
    IgnoredEventError,
    InvalidPayloadError,
    PaymentProgress,
    PaymentReceived,
    PaymentReduced,
    PaymentUpdate,
    ProviderUpdate,
    RefundUpdate,
    UnconfirmedUpdate,
    parse_internal_id,
)
from ledgerhook.signatures import has_matching_signature

_PROGRESS_STATUSES: dict[str, PaymentProgress] = {
    "AUTHORIZED": "authorized",
    **dict.fromkeys(("REJECTED", "AUTH_FAIL"), "failed"),
    **dict.fromkeys(("CANCELED", "DEADLINE_EXPIRED", "ATTEMPTS_EXPIRED", "REVERSED"), "cancelled"),
}
_REFUNDED_STATUSES = ("REFUNDED", "PARTIAL_REFUNDED")
_STORED_STATUSES = (*_PROGRESS_STATUSES, "CONFIRMED", *_REFUNDED_STATUSES)
_RETRYABLE_ERROR_CODES = ("100", "401", "402", "1018", "1096", "9999")
_INSUFFICIENT_BALANCE_CODE = "1502"
_ORDER_NOT_FOUND_CODES = ("335", "914")
_MAX_NOTIFICATION_FIELDS = 1000
"""Bounds the cost of computing the token of a body that is not authenticated yet."""
_MIN_LINK_LIFETIME, _MAX_LINK_LIFETIME = timedelta(minutes=5), timedelta(days=89)


def _create_ssl_context(certificates: str) -> ssl.SSLContext:
    context = ssl.create_default_context()
    context.load_verify_locations(cadata=certificates)
    return context


def _validate_certificates(certificates: str) -> str:
    try:
        _create_ssl_context(certificates)
    except ssl.SSLError, TypeError, ValueError:
        raise ValueError("must be one or more certificates in PEM") from None
    return certificates


class TBankCredentials(Body):
    terminal_key: Reference
    password: Secret = Field(repr=False)


class TBankSettings(ReturnSettings):
    ca_certificates: Annotated[str, AfterValidator(_validate_certificates)] | None = Field(
        None, description="Roots to trust for this provider, besides the system's."
    )


class _PaymentState(msgspec.Struct, rename="pascal"):
    """The body of a notification or of an API response."""

    success: bool | str = False
    error_code: str | int = ""
    status: str = ""
    payment_id: str | int = ""
    order_id: str | int | None = None
    amount: Any = None
    url: str | None = msgspec.field(default=None, name="PaymentURL")


class _FetchedState(msgspec.Struct):
    state: _PaymentState
    paid_minor: int | None
    """The original amount, which `state` no longer includes after a refund."""


class _StoredEvent(msgspec.Struct):
    notified: _PaymentState | None = None
    fetched: _FetchedState | None = None


class _ReceiptItem(msgspec.Struct, rename="pascal"):
    amount: Annotated[int, msgspec.Meta(ge=0)]


class _Receipt(msgspec.Struct, rename="pascal"):
    items: Annotated[list[_ReceiptItem], msgspec.Meta(min_length=1)]


class TBank(Adapter, SupportsRefunds, SupportsPolling, SupportsReceipts):
    """No checkout cancellation: `Cancel` would refund a payment that has just succeeded."""

    provider_type = "tbank"
    credentials_model = TBankCredentials
    settings_model = TBankSettings
    default_api_url = "https://securepay.tinkoff.ru/v2"
    partial_refund = True
    key_lifetime_seconds = 3600  # T-Bank does not document how long it keeps a refund's key
    refund_lookup = "total"
    currencies = ("RUB",)
    setup_note = "Switch on HTTP notifications for the terminal."
    credentials: TBankCredentials
    settings: TBankSettings

    def apply_configuration(self) -> None:
        certificates = self.settings.ca_certificates
        self._ssl_context = _create_ssl_context(certificates) if certificates else True
        self._is_demo_in_live = self.mode == "live" and self.credentials.terminal_key[-4:] == "DEMO"

    def compute_token(self, fields: Mapping[str, Any]) -> str:
        signed_fields = {**fields, "Password": self.credentials.password, "Token": None}
        text = "".join(
            value if isinstance(value, str) else str(value).lower()
            for _, value in sorted(signed_fields.items())
            if isinstance(value, str | int | float)
        )
        return hashlib.sha256(text.encode()).hexdigest()

    def accept_webhook(
        self, headers: Mapping[str, str], body: bytes, now: datetime
    ) -> AcceptedWebhook:
        try:
            fields = decode_payload(body, dict[str, Any], is_authenticated=False)
        except InvalidPayloadError:
            raise InvalidSignatureError from None
        if len(fields) > _MAX_NOTIFICATION_FIELDS:
            raise InvalidSignatureError
        token = self.compute_token(fields)
        if not has_matching_signature([token], [str(fields.get("Token"))]):
            raise InvalidSignatureError
        # The token is the event id and unsigned fields are dropped, so a captured notification
        # cannot be modified to insert more rows or to imitate a fetched state.
        signed_fields = {
            name: fields[name] for name in _PaymentState.__struct_encode_fields__ if name in fields
        }
        signed_fields = {
            name: value for name, value in signed_fields.items() if isinstance(value, str | int)
        }
        event = IncomingEvent(
            token,
            str(signed_fields.get("Status")),
            msgspec.json.encode({"notified": signed_fields}),
        )
        is_own_terminal = fields.get("TerminalKey") == self.credentials.terminal_key
        return AcceptedWebhook([event] if is_own_terminal else [], b"OK", "text/plain")

    def parse_event(self, body: bytes) -> Sequence[ProviderUpdate]:
        stored_event = decode_payload(body, _StoredEvent)
        if self._is_demo_in_live:
            raise IgnoredEventError("other_mode")
        state = stored_event.fetched.state if stored_event.fetched else stored_event.notified
        if state is None or state.status not in _STORED_STATUSES:
            raise IgnoredEventError("unknown_type")
        reference, payment_id = str(state.payment_id), parse_internal_id("pay", state.order_id)
        if state.status in _PROGRESS_STATUSES:
            return [
                PaymentUpdate(_PROGRESS_STATUSES[state.status], reference, payment_id=payment_id)
            ]
        if stored_event.fetched is None:
            return [UnconfirmedUpdate(reference)]
        paid_minor = (
            state.amount if state.status == "CONFIRMED" else stored_event.fetched.paid_minor
        )
        if paid_minor is None:
            raise InvalidPayloadError("the original amount (`paid_minor`) is unknown")
        received_update = PaymentReceived(reference, paid_minor, "RUB", payment_id=payment_id)
        if state.status == "CONFIRMED":
            return [received_update]
        return [received_update, PaymentReduced(reference, _get_remaining_minor(state))]

    def prorate_receipt(self, receipt: Receipt, amount_minor: int, currency: str) -> Receipt:
        totals_minor = [
            item.amount for item in decode_payload(msgspec.json.encode(receipt), _Receipt).items
        ]
        if sum(totals_minor) == amount_minor:
            return receipt
        shares = zip(receipt["Items"], prorate_amount(amount_minor, totals_minor), strict=True)
        items = [
            item | {"Price": share_minor, "Quantity": 1, "Amount": share_minor}
            for item, share_minor in shares
            if share_minor
        ]
        payments = {"Payments": {"Electronic": amount_minor}} if "Payments" in receipt else {}
        return receipt | {"Items": items} | payments

    async def check_credentials(self, http: HttpClient) -> None:
        await self._call_api(
            http, "CheckOrder", {"OrderId": "ledgerhook-check"}, _ORDER_NOT_FOUND_CODES
        )
        if self._is_demo_in_live:
            self.require_mode(live=False)

    async def create_checkout(self, http: HttpClient, request: CheckoutRequest) -> Checkout:
        expires_at = request.clamp_expiry(_MIN_LINK_LIFETIME, _MAX_LINK_LIFETIME)
        fields = {
            "Amount": request.amount_minor,
            "OrderId": request.payment_id,
            "Description": request.description[:140],
            "PayType": "O",
            "SuccessURL": request.return_url or self.settings.return_url,
            "RedirectDueDate": expires_at.isoformat(timespec="seconds"),
            "Receipt": request.receipt,
        }
        state = await self._call_api(http, "Init", fields)
        return Checkout(str(state.payment_id), state.url, str(state.payment_id))

    async def fetch_payment(
        self, http: HttpClient, payment: PaymentSnapshot
    ) -> Sequence[IncomingEvent]:
        state = await self._call_api(http, "GetState", {"PaymentId": payment.provider_reference})
        if state.status not in _STORED_STATUSES:
            return []
        # A checkout that Ledgerhook created can be paid only in full.
        requested_minor = payment.amount_minor if payment.checkout_reference else None
        body = msgspec.json.encode(
            _StoredEvent(None, _FetchedState(state, payment.received_minor or requested_minor))
        )
        return [
            IncomingEvent(f"{state.payment_id}:{state.status}:{state.amount}", state.status, body)
        ]

    async def create_refund(self, http: HttpClient, request: RefundRequest) -> RefundUpdate:
        fields = {
            "PaymentId": request.payment.provider_reference,
            "Amount": request.amount_minor,
            "ExternalRequestId": request.idempotency_key,
            "Receipt": self.build_refund_receipt(request),
        }
        is_refunded = (await self._call_api(http, "Cancel", fields)).status in _REFUNDED_STATUSES
        return request.build_update("succeeded" if is_refunded else "pending", request.refund_id)

    async def find_refund(self, http: HttpClient, request: RefundRequest) -> RefundUpdate | None:
        """Report success once the remaining total, T-Bank's only data, reflects all refunds."""
        payment = request.payment
        if request.reference is None and not request.may_be_lost:
            return None
        state = await self._call_api(http, "GetState", {"PaymentId": payment.provider_reference})
        if request.reference is None and state.status.endswith("REFUNDING"):
            raise UnknownOutcomeError("an earlier refund of the payment is still in progress")
        if state.status not in _REFUNDED_STATUSES:
            return None
        unposted_minor = (
            payment.received_minor - payment.refunded_minor - _get_remaining_minor(state)
        )
        if request.reference:
            is_paid = unposted_minor >= payment.refunding_minor
        else:
            is_paid = unposted_minor in (request.amount_minor, payment.refunding_minor)
            if not is_paid and unposted_minor > request.amount_minor:
                raise AmbiguousLookupError
        return request.build_update("succeeded", request.refund_id) if is_paid else None

    async def _call_api(
        self,
        http: HttpClient,
        method: str,
        fields: Mapping[str, Any],
        ignored_error_codes: Sequence[str] = (),
    ) -> _PaymentState:
        payload = {name: value for name, value in fields.items() if value is not None}
        payload["TerminalKey"] = self.credentials.terminal_key
        payload["Token"] = self.compute_token(payload)
        response = await call_provider(
            http, self.name, "POST", f"{self.api_url}/{method}", json=payload, ssl=self._ssl_context
        )
        state = response.decode_body(_PaymentState)
        code = str(state.error_code)
        if state.success is True or code in ignored_error_codes:
            return state
        if not code or code in _RETRYABLE_ERROR_CODES:
            raise UnknownOutcomeError(f"error {code or 'without a code'}")
        if code == _INSUFFICIENT_BALANCE_CODE:
            raise InsufficientBalanceError.from_response(response, f"error {code}")
        raise ProviderDeclinedError.from_response(response, f"error {code}")


def _get_remaining_minor(state: _PaymentState) -> int:
    if state.status == "REFUNDED":
        return 0
    if type(state.amount) is not int:
        raise InvalidPayloadError("`Amount` is not an integer number of kopecks")
    return state.amount
