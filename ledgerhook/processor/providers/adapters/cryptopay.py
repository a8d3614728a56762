"""Crypto Pay. Invoices are priced and posted in fiat; the paid asset is stored in `details`."""

import hashlib
import hmac
from collections.abc import AsyncIterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

import msgspec
from pydantic import Field

from ledgerhook.processor.infrastructure.api.fields import Body, BotToken
from ledgerhook.processor.infrastructure.http import HttpClient
from ledgerhook.processor.providers.adapter import (
    AcceptedWebhook,
    Adapter,
    Checkout,
    CheckoutRequest,
    IncomingEvent,
    InvalidSignatureError,
    PaymentSnapshot,
    SupportsCheckoutCancellation,
    SupportsListing,
    SupportsPolling,
    decode_payload,
    iterate_page_numbers,
)
from ledgerhook.processor.providers.amounts import (
    format_decimal_amount,
    parse_decimal_amount,
    parse_fraction,
)
from ledgerhook.processor.providers.calls import (
    ProviderDeclinedError,
    call_provider,
    decode_fragment,
)
from ledgerhook.processor.providers.decoding import parse_provider_time
from ledgerhook.processor.providers.fields import ReturnSettings
from ledgerhook.processor.providers.updates import (
    IgnoredEventError,
    InvalidPayloadError,
    PaymentReceived,
    PaymentUpdate,
    ProviderUpdate,
    is_identifier,
    parse_internal_id,
)
from ledgerhook.signatures import has_matching_signature

_API_URLS = {"live": "https://pay.crypt.bot", "test": "https://testnet-pay.crypt.bot"}
_MAX_INVOICE_LIFETIME_SECONDS = 2_678_400
_PAGE_SIZE = 1000
_DETAIL_FIELDS = (
    "paid_asset",
    "paid_amount",
    "fee_asset",
    "fee_amount",
    "swapped_to",
    "swapped_output",
)


class CryptoPayCredentials(Body):
    token: BotToken = Field(repr=False)


class _InvoiceSummary(msgspec.Struct):
    invoice_id: int
    status: str = ""
    paid_at: object = None
    fee_amount: str | None = None
    bot_invoice_url: str | None = None

    def build_event_id(self, event_type: str) -> str:
        """Not `update_id`, which different invoices can share. A corrected fee is a new event."""
        return f"{event_type}:{self.invoice_id}" + (
            f":{self.fee_amount}" if self.fee_amount else ""
        )


class _Invoice(_InvoiceSummary, kw_only=True):
    amount: str
    fiat: str | None = None
    payload: str | None = None
    paid_asset: str | None = None
    paid_amount: str | None = None
    fee_asset: str | None = None
    swapped_to: str | None = None
    swapped_output: str | None = None

    def build_update(self, reported_at: datetime | None) -> PaymentReceived:
        if self.fiat is None:
            raise IgnoredEventError("not_priced_in_fiat")
        amount_minor, fee_minor = parse_decimal_amount(self.amount, self.fiat), None
        if self.fee_amount and self.fee_asset == self.paid_asset:
            # The fee is charged in the asset. Post the same proportion of the fiat amount.
            paid_amount = parse_fraction(self.paid_amount or "0")
            fee_minor = (
                round(amount_minor * parse_fraction(self.fee_amount) / paid_amount)
                if paid_amount
                else None
            )
        return PaymentReceived(
            str(self.invoice_id),
            amount_minor,
            self.fiat,
            payment_id=parse_internal_id("pay", self.payload),
            occurred_at=parse_provider_time(self.paid_at),
            fee_minor=fee_minor,
            fee_reported_at=reported_at,
            details={
                name: value
                for name in _DETAIL_FIELDS
                if is_identifier(value := getattr(self, name))
            },
        )


class _Update[T](msgspec.Struct):
    update_type: str
    payload: T
    request_date: object = None


class _InvoiceList(msgspec.Struct):
    items: list[msgspec.Raw]


class _App(msgspec.Struct):
    payment_processing_bot_username: str


class _ErrorDetail(msgspec.Struct):
    name: str = "error"


class _ResponseEnvelope(msgspec.Struct):
    ok: bool
    result: msgspec.Raw = msgspec.Raw()
    error: _ErrorDetail = msgspec.field(default_factory=_ErrorDetail)


class CryptoPay(Adapter, SupportsPolling, SupportsListing, SupportsCheckoutCancellation):
    provider_type = "cryptopay"
    credentials_model = CryptoPayCredentials
    settings_model = ReturnSettings
    event_types = ("invoice_paid",)
    credentials: CryptoPayCredentials
    settings: ReturnSettings

    def apply_configuration(self) -> None:
        self.api_url = self.api_url or _API_URLS[self.mode]
        self._hmac_key = hashlib.sha256(self.credentials.token.encode()).digest()

    def accept_webhook(
        self, headers: Mapping[str, str], body: bytes, now: datetime
    ) -> AcceptedWebhook:
        expected_signature = hmac.digest(self._hmac_key, body, "sha256").hex()
        if not has_matching_signature(
            [expected_signature], [headers.get("Crypto-Pay-Api-Signature", "")]
        ):
            raise InvalidSignatureError
        try:
            update = decode_payload(body, _Update[_InvoiceSummary])
        except InvalidPayloadError:
            return AcceptedWebhook([IncomingEvent(None, "", body)])
        event_id = update.payload.build_event_id(update.update_type)
        return AcceptedWebhook([IncomingEvent(event_id, update.update_type, body)])

    def parse_event(self, body: bytes) -> Sequence[ProviderUpdate]:
        update = decode_payload(body, _Update[msgspec.Raw])
        if update.update_type not in ("invoice_paid", "invoice_expired"):
            raise IgnoredEventError("unknown_type")
        invoice = decode_payload(update.payload, _Invoice)
        if invoice.status == "expired":
            return [PaymentUpdate("cancelled", str(invoice.invoice_id))]
        if invoice.status != "paid":
            raise InvalidPayloadError("the invoice is neither paid nor expired")
        return [invoice.build_update(parse_provider_time(update.request_date))]

    async def check_credentials(self, http: HttpClient) -> None:
        app = await self._call_api(http, "getMe", _App)
        self.require_mode(live="testnet" not in app.payment_processing_bot_username.lower())

    async def create_checkout(self, http: HttpClient, request: CheckoutRequest) -> Checkout:
        """Create an invoice. A retry creates a second one, but the first URL was never exposed."""
        window_seconds = int((request.expires_at - datetime.now(UTC)).total_seconds())
        return_url = request.return_url or self.settings.return_url
        invoice = await self._call_api(
            http,
            "createInvoice",
            _InvoiceSummary,
            currency_type="fiat",
            fiat=request.currency,
            amount=format_decimal_amount(request.amount_minor, request.currency),
            description=request.description,
            payload=request.payment_id,
            expires_in=min(max(window_seconds, 1), _MAX_INVOICE_LIFETIME_SECONDS),
            **({"paid_btn_name": "callback", "paid_btn_url": return_url} if return_url else {}),
        )
        return Checkout(str(invoice.invoice_id), invoice.bot_invoice_url, str(invoice.invoice_id))

    async def cancel_checkout(self, http: HttpClient, reference: str) -> None:
        invoices = await self._call_api(http, "getInvoices", _InvoiceList, invoice_ids=reference)
        if any(decode_fragment(item, _InvoiceSummary).status == "paid" for item in invoices.items):
            # A deleted invoice can no longer be polled.
            raise ProviderDeclinedError("the invoice is paid")
        if invoices.items:
            await self._call_api(http, "deleteInvoice", bool, invoice_id=reference)

    async def fetch_payment(
        self, http: HttpClient, payment: PaymentSnapshot
    ) -> Sequence[IncomingEvent]:
        reference = payment.provider_reference or ""
        return _build_events(
            (await self._call_api(http, "getInvoices", _InvoiceList, invoice_ids=reference)).items
        )

    async def list_events(
        self, http: HttpClient, since: datetime
    ) -> AsyncIterator[Sequence[IncomingEvent]]:
        """Read every page, because the list has no date filter and no documented order."""
        for page_index in iterate_page_numbers():
            query = {"status": "paid", "offset": page_index * _PAGE_SIZE, "count": _PAGE_SIZE}
            items = (await self._call_api(http, "getInvoices", _InvoiceList, **query)).items
            yield _build_events(
                [
                    item
                    for item in items
                    if (
                        parse_provider_time(decode_fragment(item, _InvoiceSummary).paid_at) or since
                    )
                    >= since
                ]
            )
            if len(items) < _PAGE_SIZE:
                return

    async def _call_api[T](self, http: HttpClient, method: str, model: type[T], **query: Any) -> T:
        headers = {"Crypto-Pay-API-Token": self.credentials.token}
        response = await call_provider(
            http, self.name, "GET", f"{self.api_url}/api/{method}", headers=headers, params=query
        )
        envelope = response.decode_body(_ResponseEnvelope)
        if not envelope.ok:
            raise ProviderDeclinedError.from_response(response, envelope.error.name)
        return decode_fragment(envelope.result, model)


def _build_events(invoices: Sequence[msgspec.Raw]) -> list[IncomingEvent]:
    events = []
    for invoice in invoices:
        summary = decode_fragment(invoice, _InvoiceSummary)
        if summary.status != "active":
            event_type = f"invoice_{summary.status}"
            body = msgspec.json.encode(_Update(event_type, invoice))
            events.append(IncomingEvent(summary.build_event_id(event_type), event_type, body))
    return events
