"""An in-house gateway that signs with Standard Webhooks. docs/gateway.md gives the protocol."""

import time
from collections.abc import Mapping, Sequence
from datetime import datetime
from http import HTTPStatus
from typing import Any

import msgspec
from pydantic import Field

from ledgerhook import signatures
from ledgerhook.processor.base.settings import Mode
from ledgerhook.processor.infrastructure.api.fields import Body, SigningSecret
from ledgerhook.processor.infrastructure.http import HttpClient
from ledgerhook.processor.providers.adapter import (
    AcceptedWebhook,
    Adapter,
    Capabilities,
    Checkout,
    CheckoutRequest,
    IncomingEvent,
    InvalidSignatureError,
    RefundRequest,
    SupportsRefunds,
    decode_payload,
    require_recent_timestamp,
)
from ledgerhook.processor.providers.calls import (
    ProviderDeclinedError,
    ProviderResponse,
    call_provider,
)
from ledgerhook.processor.providers.decoding import parse_provider_time
from ledgerhook.processor.providers.updates import (
    DisputeStatus,
    DisputeUpdate,
    IgnoredEventError,
    InvalidPayloadError,
    PaymentReceived,
    PaymentUpdate,
    ProviderUpdate,
    RefundStatus,
    RefundUpdate,
    is_identifier,
)


class StandardCredentials(Body):
    webhook_secrets: list[SigningSecret] = Field(min_length=1, max_length=5, repr=False)


class _EventHeader(msgspec.Struct):
    type: str


class _Event(_EventHeader):
    data: msgspec.Raw
    timestamp: object = None
    mode: Mode | None = None


class _PaymentProgress(msgspec.Struct):
    reference: str | None = None
    payment_id: str | None = None


class _Transaction(msgspec.Struct):
    reference: str
    amount_minor: int
    currency: str

    def __post_init__(self) -> None:
        self.currency = self.currency.upper()


class _TransactionWithFee(_Transaction, kw_only=True):
    fee_minor: int | None = None
    fee_currency: str | None = None

    def __post_init__(self) -> None:
        self.currency = self.currency.upper()
        self.fee_currency = self.fee_currency and self.fee_currency.upper()


class _Payment(_TransactionWithFee):
    payment_id: str | None = None


class _Refund(_Transaction):
    payment_reference: str
    refund_id: str | None = None


class _Dispute(_TransactionWithFee):
    payment_reference: str
    status: DisputeStatus
    withdrawn_minor: int = 0
    reinstated_minor: int = 0


class _CheckoutResponse(msgspec.Struct):
    checkout_url: str


class _RefundResponse(msgspec.Struct):
    reference: str
    status: RefundStatus


_PROGRESS_EVENT_TYPES = (
    "payment.pending",
    "payment.authorized",
    "payment.failed",
    "payment.cancelled",
)
_REFUND_EVENT_TYPES = ("refund.pending", "refund.succeeded", "refund.failed")
_EVENT_MODELS: dict[str, tuple[type[msgspec.Struct], Any]] = {
    "payment.succeeded": (_Payment, PaymentReceived),
    **dict.fromkeys(_PROGRESS_EVENT_TYPES, (_PaymentProgress, PaymentUpdate)),
    **dict.fromkeys(_REFUND_EVENT_TYPES, (_Refund, RefundUpdate)),
    "dispute.updated": (_Dispute, DisputeUpdate),
}


class StandardWebhookAdapter(Adapter):
    """The inbound half of the protocol, which the sandbox shares."""

    event_types = tuple(_EVENT_MODELS)

    def apply_configuration(self) -> None:
        self.keys = [
            signatures.decode_secret(secret) for secret in self.credentials.webhook_secrets
        ]

    def accept_webhook(
        self, headers: Mapping[str, str], body: bytes, now: datetime
    ) -> AcceptedWebhook:
        event_id, timestamp = headers.get("webhook-id", ""), headers.get("webhook-timestamp", "")
        require_recent_timestamp(timestamp, now)
        expected_signatures = (
            signatures.compute_signature(key, event_id, timestamp, body) for key in self.keys
        )
        received_signatures = headers.get("webhook-signature", "").split()
        if not is_identifier(event_id) or not signatures.has_matching_signature(
            expected_signatures, received_signatures
        ):
            raise InvalidSignatureError
        try:
            return AcceptedWebhook(
                [IncomingEvent(event_id, decode_payload(body, _EventHeader).type, body)]
            )
        except InvalidPayloadError:
            return AcceptedWebhook([IncomingEvent(event_id, "", body)])

    def parse_event(self, body: bytes) -> Sequence[ProviderUpdate]:
        event_type = decode_payload(body, _EventHeader).type
        if event_type not in _EVENT_MODELS:
            raise IgnoredEventError("unknown_type")
        event = decode_payload(body, _Event)
        if event.mode not in (None, self.mode):
            raise IgnoredEventError("other_mode")
        model, update_class = _EVENT_MODELS[event_type]
        values = msgspec.structs.asdict(decode_payload(event.data, model))
        if event_type in _PROGRESS_EVENT_TYPES or event_type in _REFUND_EVENT_TYPES:
            values["status"] = event_type.partition(".")[2]
        if event_type not in _PROGRESS_EVENT_TYPES:
            values["occurred_at"] = parse_provider_time(event.timestamp)
        if (fee_minor := values.pop("fee_minor", None)) is not None:
            values |= {"fee_minor": fee_minor, "fee_reported_at": values["occurred_at"]}
        return [update_class(**values)]


class Standard(StandardWebhookAdapter, SupportsRefunds):
    provider_type = "standard"
    credentials_model = StandardCredentials
    partial_refund = True
    key_lifetime_seconds = 7 * 86400
    refund_lookup = "id"
    disputes = True

    def apply_configuration(self) -> None:
        super().apply_configuration()
        if not self.api_url:  # a gateway that only sends webhooks
            self.capabilities = Capabilities(disputes=True)

    async def create_checkout(self, http: HttpClient, request: CheckoutRequest) -> Checkout:
        if not self.api_url:
            return Checkout(request.payment_id)
        field_names = ("payment_id", "order_id", "amount_minor", "currency", "description")
        document = {
            name: getattr(request, name) for name in (*field_names, "return_url", "expires_at")
        }
        response = await self._post_json(http, "/checkouts", request.payment_id, document)
        return Checkout(request.payment_id, response.decode_body(_CheckoutResponse).checkout_url)

    async def create_refund(self, http: HttpClient, request: RefundRequest) -> RefundUpdate:
        document = {
            "refund_id": request.refund_id,
            "payment_reference": request.payment.provider_reference,
            "amount_minor": request.amount_minor,
            "currency": request.payment.currency,
        }
        refund = (
            await self._post_json(http, "/refunds", request.idempotency_key, document)
        ).decode_body(_RefundResponse)
        return request.build_update(refund.status, refund.reference)

    async def find_refund(self, http: HttpClient, request: RefundRequest) -> RefundUpdate | None:
        if not self.api_url:
            return None
        headers = signatures.build_signed_headers(
            self.keys, request.refund_id, int(time.time()), b""
        )
        url = f"{self.api_url}/refunds/{request.refund_id}"
        response = await call_provider(http, self.name, "GET", url, headers=headers)
        if response.status == HTTPStatus.NOT_FOUND:
            return None
        if not response.is_success:
            raise ProviderDeclinedError(f"HTTP {response.status}")
        refund = response.decode_body(_RefundResponse)
        return request.build_update(refund.status, refund.reference)

    async def _post_json(
        self, http: HttpClient, path: str, idempotency_key: str, document: dict[str, Any]
    ) -> ProviderResponse:
        body = msgspec.json.encode(document)
        headers = signatures.build_signed_headers(
            self.keys, idempotency_key, int(time.time()), body
        )
        response = await call_provider(
            http, self.name, "POST", self.api_url + path, data=body, headers=headers
        )
        if not response.is_success:
            raise ProviderDeclinedError(f"HTTP {response.status}")
        return response
