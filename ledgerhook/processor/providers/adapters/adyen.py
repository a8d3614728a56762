"""Adyen: payment links. Outcomes are reported only by webhook; there is no polling API."""

import hmac
from base64 import b64encode
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from typing import Annotated, Any, Literal
from urllib.parse import quote

import msgspec
from pydantic import Field, StringConstraints

from ledgerhook.processor.infrastructure.api.fields import Body, CaseInsensitive, Reference
from ledgerhook.processor.infrastructure.api.request import build_field_error
from ledgerhook.processor.infrastructure.http import HttpClient
from ledgerhook.processor.providers.adapter import (
    AcceptedWebhook,
    Adapter,
    Checkout,
    CheckoutRequest,
    IncomingEvent,
    InvalidSignatureError,
    RefundRequest,
    SupportsCheckoutCancellation,
    SupportsRefunds,
    decode_payload,
)
from ledgerhook.processor.providers.adapters.adyen_items import (
    EVENT_CODES,
    EXPONENTS,
    NotificationItem,
)
from ledgerhook.processor.providers.calls import (
    ProviderDeclinedError,
    UnknownOutcomeError,
    call_provider,
)
from ledgerhook.processor.providers.fields import ReturnSettings, Secret
from ledgerhook.processor.providers.updates import (
    IgnoredEventError,
    InvalidPayloadError,
    ProviderUpdate,
    RefundUpdate,
)
from ledgerhook.signatures import has_matching_signature

_TEST_URL = "https://checkout-test.adyen.com/v72"
_MIN_LINK_LIFETIME, _MAX_LINK_LIFETIME = timedelta(minutes=5), timedelta(days=69)
_MAX_ITEMS = 100
_IN_PROGRESS_ERROR_CODE = "704"


class AdyenCredentials(Body):
    api_key: Secret = Field(repr=False)
    merchant_account: Reference
    hmac_keys: list[
        Annotated[str, StringConstraints(strip_whitespace=True, pattern=r"^([0-9A-Fa-f]{2}){16,}$")]
    ] = Field(min_length=1, max_length=5, repr=False)


class AdyenSettings(ReturnSettings):
    capture: Annotated[Literal["automatic", "manual"], CaseInsensitive] = Field(
        "automatic", description="As set for the merchant account at Adyen."
    )


class _ItemWrapper(msgspec.Struct):
    item: NotificationItem = msgspec.field(name="NotificationRequestItem")


class _Envelope(msgspec.Struct, rename="camel"):
    live: str
    notification_items: Annotated[
        list[_ItemWrapper], msgspec.Meta(min_length=1, max_length=_MAX_ITEMS)
    ]


class _StoredEvent(msgspec.Struct):
    live: bool
    item: NotificationItem


class _PaymentLink(msgspec.Struct):
    id: str
    url: str


class _RefundResponse(msgspec.Struct, rename="camel"):
    psp_reference: str


class _ErrorResponse(msgspec.Struct, rename="camel"):
    error_code: str = "error"


class Adyen(Adapter, SupportsRefunds, SupportsCheckoutCancellation):
    provider_type = "adyen"
    credentials_model = AdyenCredentials
    settings_model = AdyenSettings
    partial_refund = True
    key_lifetime_seconds = 6 * 86400
    disputes = True
    event_types = EVENT_CODES
    setup_note = (
        "Add a Standard webhook with the JSON method and an HMAC key, and have it include the"
        " originalReference for CHARGEBACK_REVERSED events."
    )
    credentials: AdyenCredentials
    settings: AdyenSettings

    def apply_configuration(self) -> None:
        if self.mode == "live" and not self.api_url:
            example_url = "https://PREFIX-checkout-live.adyenpayments.com/checkout/v72"
            raise build_field_error(
                "api_url", f"must be your account's live API URL, like {example_url}"
            )
        self.api_url = self.api_url or _TEST_URL
        self._hmac_keys = [bytes.fromhex(key) for key in self.credentials.hmac_keys]

    def accept_webhook(
        self, headers: Mapping[str, str], body: bytes, now: datetime
    ) -> AcceptedWebhook:
        try:
            envelope = decode_payload(body, _Envelope, is_authenticated=False)
        except InvalidPayloadError:  # the signatures are in the body
            raise InvalidSignatureError("This is not an Adyen webhook in JSON.") from None
        is_live = envelope.live == "true"
        events = [
            self._authenticate_item(wrapper.item, is_live)
            for wrapper in envelope.notification_items
        ]
        return AcceptedWebhook(events, b"[accepted]", "text/plain")

    def _authenticate_item(self, item: NotificationItem, is_live: bool) -> IncomingEvent:
        signed_payload = item.build_signing_string().encode()
        expected_signatures = (
            b64encode(hmac.digest(key, signed_payload, "sha256")).decode()
            for key in self._hmac_keys
        )
        if (
            not has_matching_signature(expected_signatures, [item.additional_data.hmac_signature])
            or item.is_ambiguous
        ):
            raise InvalidSignatureError
        # `live` is unsigned. It is part of the event id, so that a copy with a modified `live`
        # cannot deduplicate the authentic event.
        mode = "live" if is_live else "test"
        event_id = f"{item.event_code}:{item.psp_reference}:{item.success}:{mode}"
        return IncomingEvent(
            event_id, item.event_code, msgspec.json.encode(_StoredEvent(is_live, item))
        )

    def parse_event(self, body: bytes) -> Sequence[ProviderUpdate]:
        stored_event = decode_payload(body, _StoredEvent)
        if stored_event.live != (self.mode == "live"):
            raise IgnoredEventError("other_mode")
        if stored_event.item.merchant_account_code != self.credentials.merchant_account:
            raise IgnoredEventError("other_account")
        return [stored_event.item.build_update(manual_capture=self.settings.capture == "manual")]

    async def check_credentials(self, http: HttpClient) -> None:
        await self._post_json(http, "/paymentMethods", None, {}, dict)

    async def create_checkout(self, http: HttpClient, request: CheckoutRequest) -> Checkout:
        expires_at = request.clamp_expiry(_MIN_LINK_LIFETIME, _MAX_LINK_LIFETIME)
        document = {
            "reference": request.payment_id,
            "amount": _build_amount(request.amount_minor, request.currency),
            "description": request.description[:280],
            "expiresAt": expires_at.isoformat(timespec="seconds"),
        }
        if return_url := request.return_url or self.settings.return_url:
            document["returnUrl"] = return_url
        link = await self._post_json(
            http, "/paymentLinks", request.payment_id, document, _PaymentLink
        )
        return Checkout(link.id, link.url)

    async def cancel_checkout(self, http: HttpClient, reference: str) -> None:
        path = f"/paymentLinks/{quote(reference, safe='')}"
        await self._call_api(http, "PATCH", path, None, {"status": "expired"}, _PaymentLink)

    async def create_refund(self, http: HttpClient, request: RefundRequest) -> RefundUpdate:
        payment = request.payment
        path = f"/payments/{quote(payment.provider_reference or '', safe='')}/refunds"
        amount = _build_amount(request.amount_minor, payment.currency)
        document = {"reference": request.refund_id, "amount": amount}
        response = await self._post_json(
            http, path, request.idempotency_key, document, _RefundResponse
        )
        return request.build_update("pending", response.psp_reference)

    async def _post_json[T](
        self,
        http: HttpClient,
        path: str,
        idempotency_key: str | None,
        document: Mapping[str, Any],
        model: type[T],
    ) -> T:
        document = {**document, "merchantAccount": self.credentials.merchant_account}
        return await self._call_api(http, "POST", path, idempotency_key, document, model)

    async def _call_api[T](
        self,
        http: HttpClient,
        method: str,
        path: str,
        idempotency_key: str | None,
        document: Mapping[str, Any],
        model: type[T],
    ) -> T:
        headers = {"X-API-Key": self.credentials.api_key} | (
            {"Idempotency-Key": idempotency_key} if idempotency_key else {}
        )
        response = await call_provider(
            http, self.name, method, self.api_url + path, headers=headers, json=document
        )
        if response.is_success:
            return response.decode_body(model)
        code = response.decode_body(_ErrorResponse).error_code
        if code == _IN_PROGRESS_ERROR_CODE:
            raise UnknownOutcomeError("an earlier attempt is still in progress")
        raise ProviderDeclinedError.from_response(response, f"error {code}")


def _build_amount(amount_minor: int, currency: str) -> dict[str, Any]:
    return {"value": EXPONENTS.to_provider_units(amount_minor, currency), "currency": currency}
