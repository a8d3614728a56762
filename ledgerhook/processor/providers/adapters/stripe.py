"""Stripe: Checkout Sessions, and PaymentIntents that the merchant's own code created."""

import hmac
from collections.abc import AsyncIterator, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from itertools import batched
from typing import Annotated, Any
from urllib.parse import quote

import msgspec
from pydantic import Field, StringConstraints

from ledgerhook.processor.infrastructure.api.fields import Body
from ledgerhook.processor.infrastructure.api.request import build_field_error
from ledgerhook.processor.infrastructure.http import HttpClient
from ledgerhook.processor.providers.adapter import (
    AcceptedWebhook,
    Adapter,
    ChargeRequest,
    ChargeResult,
    Checkout,
    CheckoutRequest,
    IncomingEvent,
    InvalidSignatureError,
    PaymentSnapshot,
    RefundRequest,
    SupportsCharging,
    SupportsCheckoutCancellation,
    SupportsListing,
    SupportsPolling,
    SupportsRefunds,
    decode_payload,
    iterate_page_numbers,
    require_recent_timestamp,
)
from ledgerhook.processor.providers.adapters.stripe_fetched_events import (
    FetchedObject,
    wrap_fetched_object,
)
from ledgerhook.processor.providers.adapters.stripe_objects import (
    EVENT_MODELS,
    EXPONENTS,
    PAYMENT_KEY,
    REFUND_KEY,
    Charge,
    Refund,
    Session,
    StripeObject,
)
from ledgerhook.processor.providers.calls import (
    InsufficientBalanceError,
    KeyReusedError,
    ProviderDeclinedError,
    call_provider,
    decode_fragment,
)
from ledgerhook.processor.providers.decoding import parse_provider_time
from ledgerhook.processor.providers.fields import ReturnSettings
from ledgerhook.processor.providers.updates import (
    IgnoredEventError,
    InvalidPayloadError,
    ProviderUpdate,
    RefundUpdate,
    UnconfirmedUpdate,
)
from ledgerhook.signatures import has_matching_signature

API_VERSION = "2026-12-16.endive"
# Stripe accepts an expiry 30 minutes to 24 hours after the request; the margin allows for retries.
_MIN_SESSION_LIFETIME, _MAX_SESSION_LIFETIME = (
    timedelta(minutes=45),
    timedelta(hours=23, minutes=55),
)
_FEE_EVENT_TYPES = ("charge.succeeded", "charge.captured", "charge.updated")
_MAX_TYPES_PER_LIST = 20
_EVENT_RETENTION_DAYS = 30
_MAX_DISPUTE_DURATION = timedelta(days=180)


class StripeCredentials(Body):
    api_key: Annotated[
        str, StringConstraints(strip_whitespace=True, pattern=r"^[sr]k_[!-~]+$"), Field(repr=False)
    ]
    webhook_secrets: list[
        Annotated[str, StringConstraints(strip_whitespace=True, pattern=r"^whsec_[!-~]+$")]
    ] = Field(min_length=1, max_length=5, repr=False)


class StripeSettings(ReturnSettings):
    book_fees: bool = Field(False, description="Fetch each payment's fee, which no webhook has.")


class _ObjectHeader(msgspec.Struct):
    id: str


class _EventHeader(_ObjectHeader):
    type: str


class _EventData(msgspec.Struct):
    object: msgspec.Raw


class _Event(msgspec.Struct):
    type: str
    data: _EventData | None = None
    livemode: bool | None = None
    created: object = None
    account: str | None = None


class _ErrorDetail(msgspec.Struct):
    type: str = "error"
    code: str | None = None
    param: str | None = None


class _ErrorResponse(msgspec.Struct):
    error: _ErrorDetail = msgspec.field(default_factory=_ErrorDetail)


class _ListPage(msgspec.Struct):
    data: list[msgspec.Raw]
    has_more: bool = False


class Stripe(
    Adapter,
    SupportsRefunds,
    SupportsCharging,
    SupportsPolling,
    SupportsListing,
    SupportsCheckoutCancellation,
):
    provider_type = "stripe"
    requires_return_url = True
    credentials_model = StripeCredentials
    settings_model = StripeSettings
    default_api_url = "https://api.stripe.com"
    partial_refund = True
    key_lifetime_seconds = 23 * 3600
    refund_lookup = "identity"
    disputes = True
    listed_days = _EVENT_RETENTION_DAYS
    event_types = (*EVENT_MODELS, "charge.updated")
    setup_note = f"Give the endpoint the API version {API_VERSION}."
    credentials: StripeCredentials
    settings: StripeSettings

    def apply_configuration(self) -> None:
        if self.mode == "test" and "_live_" in self.credentials.api_key[:8]:
            # Real cards would be charged, and every event then ignored.
            raise build_field_error(
                "credentials.api_key", "is a live key, and LEDGERHOOK_MODE is test"
            )

    def accept_webhook(
        self, headers: Mapping[str, str], body: bytes, now: datetime
    ) -> AcceptedWebhook:
        timestamp, received_signatures = "", []
        for item in headers.get("Stripe-Signature", "").split(","):
            name, _, value = item.strip().partition("=")
            if name == "v1":
                received_signatures.append(value)
            elif name == "t":
                timestamp = timestamp or value
        require_recent_timestamp(timestamp, now)
        signed_payload = f"{timestamp}.".encode() + body
        secrets = self.credentials.webhook_secrets
        expected_signatures = [
            hmac.digest(secret.encode(), signed_payload, "sha256").hex() for secret in secrets
        ]
        if not has_matching_signature(expected_signatures, received_signatures):
            raise InvalidSignatureError
        try:
            header = decode_payload(body, _EventHeader)
        except InvalidPayloadError:
            return AcceptedWebhook([IncomingEvent(None, "", body)])
        return AcceptedWebhook([IncomingEvent(header.id, header.type, body)])

    def parse_event(self, body: bytes) -> Sequence[ProviderUpdate]:
        event = decode_payload(body, _Event)
        is_fee_available = self.settings.book_fees and event.type in _FEE_EVENT_TYPES
        if event.type not in EVENT_MODELS and not is_fee_available:
            raise IgnoredEventError("unknown_type")
        if event.data is None or event.livemode is None:
            raise InvalidPayloadError("the event lacks `data` or `livemode`")
        if event.livemode != (self.mode == "live"):
            raise IgnoredEventError("other_mode")
        if event.account:  # a connected account's event, whose metadata that account controls
            raise IgnoredEventError("other_account")
        occurred_at = parse_provider_time(event.created)
        event_object = decode_payload(event.data.object, EVENT_MODELS.get(event.type, Charge))
        updates = (
            event_object.build_updates(event.type, occurred_at)
            if event.type in EVENT_MODELS
            else []
        )
        if is_fee_available and isinstance(event_object, Charge) and event_object.payment_intent:
            return [*updates, UnconfirmedUpdate(event_object.payment_intent)]
        return updates

    async def check_credentials(self, http: HttpClient) -> None:
        await self._call_api(http, "GET", "/payment_intents", _ListPage, params={"limit": "1"})
        self.require_mode(live=self._is_live)

    async def create_checkout(self, http: HttpClient, request: CheckoutRequest) -> Checkout:
        expires_at = request.clamp_expiry(_MIN_SESSION_LIFETIME, _MAX_SESSION_LIFETIME)
        price_prefix = "line_items[0][price_data]"
        form = {
            "mode": "payment",
            "success_url": request.return_url
            or self.settings.return_url
            or request.return_page_url,
            "client_reference_id": request.payment_id,
            f"metadata[{PAYMENT_KEY}]": request.payment_id,
            f"payment_intent_data[metadata][{PAYMENT_KEY}]": request.payment_id,
            "line_items[0][quantity]": 1,
            f"{price_prefix}[currency]": request.currency.lower(),
            f"{price_prefix}[unit_amount]": EXPONENTS.to_provider_units(
                request.amount_minor, request.currency
            ),
            f"{price_prefix}[product_data][name]": request.description[:250],
            "expires_at": int(expires_at.timestamp()),
        }
        if request.save_method:
            form["customer_creation"] = "always"
            form["payment_intent_data[setup_future_usage]"] = "off_session"
        session = await self._post_form(
            http, "/checkout/sessions", request.payment_id, form, Session
        )
        return Checkout(session.id, session.url)

    async def cancel_checkout(self, http: HttpClient, reference: str) -> None:
        path = f"/checkout/sessions/{quote(reference, safe='')}/expire"
        await self._post_form(http, path, f"expire:{reference}", {}, Session)

    async def create_charge(self, http: HttpClient, request: ChargeRequest) -> ChargeResult:
        payment = request.payment
        customer, _, method = request.method.partition(" ")
        form = {
            "amount": EXPONENTS.to_provider_units(payment.amount_minor, payment.currency),
            "currency": payment.currency.lower(),
            "customer": customer,
            "payment_method": method,
            "off_session": "true",
            "confirm": "true",
            "description": request.description,
            f"metadata[{PAYMENT_KEY}]": payment.id,
        }
        document = await self._post_form(
            http, "/payment_intents", request.idempotency_key, form, msgspec.Raw
        )
        return self._build_charge_result(document)

    async def find_charge(
        self,
        http: HttpClient,
        payment_id: str,
        method: str | None,
        since: datetime,
        until: datetime,
    ) -> ChargeResult | None:
        filters = _build_created_filter(since) | {"created[lte]": str(int(until.timestamp()))}
        if method:
            filters["customer"] = method.partition(" ")[0]
        async for page in self._iterate_pages(http, "/payment_intents", filters):
            for document in page:
                if (
                    decode_fragment(document, StripeObject).get_metadata_value(PAYMENT_KEY)
                    == payment_id
                ):
                    return self._build_charge_result(document)
        return None

    def _build_charge_result(self, document: msgspec.Raw) -> ChargeResult:
        intent = wrap_fetched_object(document, livemode=self._is_live)
        return ChargeResult(intent.state.id, intent.events)

    async def fetch_payment(
        self, http: HttpClient, payment: PaymentSnapshot
    ) -> Sequence[IncomingEvent]:
        reference, events = payment.provider_reference, []
        if reference is None:
            session = await self._fetch_object(
                http, "checkout/sessions", payment.checkout_reference or ""
            )
            reference, events = session.state.payment_intent, session.events
        if reference is None:
            return events
        [object_type] = payment_filter = _build_payment_filter(reference)
        expansion = "latest_charge" + ".balance_transaction" * self.settings.book_fees
        query = {"expand[]": expansion} if object_type == "payment_intent" else {}
        payment_object = await self._fetch_object(http, f"{object_type}s", reference, params=query)
        events += payment_object.events
        for path in ("/refunds", "/disputes") if payment_object.state.status == "succeeded" else ():
            async for page in self._iterate_pages(http, path, payment_filter):
                events += self._wrap_page(page)
        return events

    def _wrap_page(self, page: list[msgspec.Raw]) -> list[IncomingEvent]:
        return [
            event
            for document in page
            for event in wrap_fetched_object(document, livemode=self._is_live).events
        ]

    async def list_events(
        self, http: HttpClient, since: datetime
    ) -> AsyncIterator[Sequence[IncomingEvent]]:
        if since < datetime.now(UTC) - timedelta(days=_EVENT_RETENTION_DAYS - 1):
            for path, created_since in (
                ("/payment_intents", since),
                ("/refunds", since),
                ("/disputes", since - _MAX_DISPUTE_DURATION),
            ):
                async for page in self._iterate_pages(
                    http, path, _build_created_filter(created_since)
                ):
                    yield self._wrap_page(page)
        for types in batched(self.event_types, _MAX_TYPES_PER_LIST, strict=False):
            query = {f"types[{index}]": event_type for index, event_type in enumerate(types)}
            async for page in self._iterate_pages(
                http, "/events", query | _build_created_filter(since)
            ):
                parsed_events = [
                    (decode_fragment(document, _EventHeader), bytes(document)) for document in page
                ]
                yield [
                    IncomingEvent(header.id, header.type, body) for header, body in parsed_events
                ]

    async def create_refund(self, http: HttpClient, request: RefundRequest) -> RefundUpdate:
        form = {
            **_build_payment_filter(request.payment.provider_reference or ""),
            "amount": EXPONENTS.to_provider_units(request.amount_minor, request.payment.currency),
            f"metadata[{REFUND_KEY}]": request.refund_id,
        }
        return (
            await self._post_form(http, "/refunds", request.idempotency_key, form, Refund)
        ).build_update()

    async def find_refund(self, http: HttpClient, request: RefundRequest) -> RefundUpdate | None:
        if request.reference:
            path = f"/refunds/{quote(request.reference, safe='')}"
            return (await self._call_api(http, "GET", path, Refund)).build_update()
        payment_filter = _build_payment_filter(request.payment.provider_reference or "")
        async for page in self._iterate_pages(http, "/refunds", payment_filter):
            for refund in (decode_fragment(document, Refund) for document in page):
                if request.matches_update(update := refund.build_update()):
                    return update
        return None

    @property
    def _is_live(self) -> bool:
        return "_test_" not in self.credentials.api_key

    async def _fetch_object(
        self, http: HttpClient, collection: str, object_id: str, **options: Any
    ) -> FetchedObject:
        path = f"/{collection}/{quote(object_id, safe='')}"
        document = await self._call_api(http, "GET", path, msgspec.Raw, **options)
        return wrap_fetched_object(document, livemode=self._is_live)

    async def _iterate_pages(
        self, http: HttpClient, path: str, filters: Mapping[str, str]
    ) -> AsyncIterator[list[msgspec.Raw]]:
        query = {**filters, "limit": "100"}
        for _ in iterate_page_numbers():
            page = await self._call_api(http, "GET", path, _ListPage, params=query)
            yield page.data
            if not page.has_more:
                return
            query["starting_after"] = decode_fragment(page.data[-1], _ObjectHeader).id

    async def _post_form[T](
        self,
        http: HttpClient,
        path: str,
        idempotency_key: str,
        form: dict[str, Any],
        model: type[T],
    ) -> T:
        data = {name: str(value) for name, value in form.items() if value is not None}
        return await self._call_api(
            http, "POST", path, model, idempotency_key=idempotency_key, data=data
        )

    async def _call_api[T](
        self,
        http: HttpClient,
        method: str,
        path: str,
        model: type[T],
        idempotency_key: str | None = None,
        **options: Any,
    ) -> T:
        headers = {
            "Authorization": f"Bearer {self.credentials.api_key}",
            "Stripe-Version": API_VERSION,
            **({"Idempotency-Key": idempotency_key} if idempotency_key else {}),
        }
        response = await call_provider(
            http, self.name, method, f"{self.api_url}/v1{path}", headers=headers, **options
        )
        if response.is_success:
            return response.decode_body(model)
        # Omit the error's `message`, which can quote the API key or the customer's details.
        error = response.decode_body(_ErrorResponse).error
        error_class = KeyReusedError if error.type == "idempotency_error" else ProviderDeclinedError
        if error.code == "balance_insufficient":
            error_class = InsufficientBalanceError
        raise error_class.from_response(response, error.code or error.type, error.param)


def _build_created_filter(since: datetime) -> dict[str, str]:
    return {"created[gte]": str(int(since.timestamp()))}


def _build_payment_filter(reference: str) -> dict[str, str]:
    return {"charge" if reference.startswith("ch_") else "payment_intent": reference}
