"""YooKassa. Its notifications are unsigned, so only objects fetched from its API are stored."""

import asyncio
from base64 import b64encode
from collections.abc import AsyncIterator, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from http import HTTPStatus
from typing import Annotated, Any, NamedTuple
from urllib.parse import quote

import msgspec
from pydantic import Field, StringConstraints

from ledgerhook.processor.infrastructure.api.fields import Body, Reference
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
    Receipt,
    RefundRequest,
    SupportsCharging,
    SupportsListing,
    SupportsPolling,
    SupportsReceipts,
    SupportsRefunds,
    decode_payload,
    iterate_page_numbers,
)
from ledgerhook.processor.providers.adapters.yookassa_objects import (
    PAYMENT_KEY,
    REFUND_KEY,
    PaymentObject,
    RefundObject,
    format_money,
    prorate_receipt,
)
from ledgerhook.processor.providers.calls import (
    KeyReusedError,
    ProviderDeclinedError,
    UnknownOutcomeError,
    call_provider,
    decode_fragment,
)
from ledgerhook.processor.providers.fields import ReturnSettings, Secret
from ledgerhook.processor.providers.updates import (
    IgnoredEventError,
    InvalidPayloadError,
    ProviderUpdate,
    RefundUpdate,
)

_REUSED_ITEM_FIELDS = ("amount", "vat_code", "payment_mode", "payment_subject")

_INDEX_MARGIN = timedelta(hours=1)
"""Lets a listing also serve the lookups of slightly older charges."""


class YooKassaCredentials(Body):
    shop_id: Annotated[Reference, StringConstraints(pattern=r"^[0-9]+$")]
    secret_key: Secret = Field(repr=False)


class _NotificationObject(msgspec.Struct):
    id: str
    payment_id: str | None = None


class _Notification(msgspec.Struct):
    object: _NotificationObject


class _StoredEvent(msgspec.Struct):
    event: str
    object: msgspec.Raw


class _Confirmation(msgspec.Struct):
    confirmation_url: str | None = None


class _ObjectSummary(msgspec.Struct):
    id: str
    status: str
    metadata: dict[str, Any] = {}
    refunded_amount: dict[str, str] = {}
    income_amount: dict[str, str] | None = None
    confirmation: _Confirmation = msgspec.field(default_factory=_Confirmation)


class _ListPage(msgspec.Struct):
    items: list[msgspec.Raw]
    next_cursor: str | None = None


class _AccountInfo(msgspec.Struct):
    test: bool


class _ErrorResponse(msgspec.Struct):
    code: str = "error"
    parameter: str | None = None


class _PaymentIndex(NamedTuple):
    since: datetime
    until: datetime
    references: dict[str, str]
    """By Ledgerhook's payment id."""


class YooKassa(
    Adapter, SupportsRefunds, SupportsCharging, SupportsPolling, SupportsListing, SupportsReceipts
):
    provider_type = "yookassa"
    requires_return_url = True
    credentials_model = YooKassaCredentials
    settings_model = ReturnSettings
    default_api_url = "https://api.yookassa.ru/v3"
    partial_refund = True
    key_lifetime_seconds = 23 * 3600
    refund_lookup = "identity"
    unsigned = True
    event_types = (
        "payment.succeeded",
        "payment.waiting_for_capture",
        "payment.canceled",
        "refund.succeeded",
    )
    credentials: YooKassaCredentials
    settings: ReturnSettings

    def apply_configuration(self) -> None:
        self._payment_index: _PaymentIndex | None = None
        self._payment_index_lock = asyncio.Lock()

    def accept_webhook(
        self, headers: Mapping[str, str], body: bytes, now: datetime
    ) -> AcceptedWebhook:
        try:
            notification = decode_payload(body, _Notification, is_authenticated=False)
        except InvalidPayloadError:
            raise InvalidSignatureError("This is not a YooKassa notification.") from None
        return AcceptedWebhook(
            [], poll_trigger=notification.object.payment_id or notification.object.id
        )

    def parse_event(self, body: bytes) -> Sequence[ProviderUpdate]:
        stored_event = decode_payload(body, _StoredEvent)
        if stored_event.event.startswith("refund."):
            return [decode_payload(stored_event.object, RefundObject).build_update()]
        payment = decode_payload(stored_event.object, PaymentObject)
        if payment.test != (self.mode == "test"):
            raise IgnoredEventError("other_mode")
        return [payment.build_update()]

    def prorate_receipt(self, receipt: Receipt, amount_minor: int, currency: str) -> Receipt:
        return prorate_receipt(receipt, amount_minor, currency)

    def build_charge_receipt(
        self, original_receipt: Receipt, item_name: str, is_service: bool
    ) -> Receipt:
        # Other item fields, such as a product's marking code, describe only the original item.
        original_item = original_receipt["items"][0]
        item = {name: original_item[name] for name in _REUSED_ITEM_FIELDS if name in original_item}
        item |= {"description": item_name[:128], "quantity": "1"}
        if is_service and "payment_subject" in item:
            item["payment_subject"] = "service"
        if "measure" in original_item:
            item["measure"] = "piece"
        return original_receipt | {"items": [item]}

    async def check_credentials(self, http: HttpClient) -> None:
        self.require_mode(live=not (await self._call_api(http, "GET", "/me", _AccountInfo)).test)

    async def create_checkout(self, http: HttpClient, request: CheckoutRequest) -> Checkout:
        return_url = request.return_url or self.settings.return_url or request.return_page_url
        document = {
            "amount": format_money(request.amount_minor, request.currency),
            "capture": True,
            "confirmation": {"type": "redirect", "return_url": return_url},
            "description": request.description[:128],
            "metadata": {PAYMENT_KEY: request.payment_id},
            "receipt": request.receipt,
            "save_payment_method": request.save_method or None,
        }
        payment = await self._post_json(
            http, "/payments", request.payment_id, document, _ObjectSummary
        )
        return Checkout(payment.id, payment.confirmation.confirmation_url, payment.id)

    async def create_charge(self, http: HttpClient, request: ChargeRequest) -> ChargeResult:
        payment = request.payment
        document = {
            "amount": format_money(payment.amount_minor, payment.currency),
            "capture": True,
            "payment_method_id": request.method,
            "description": request.description[:128],
            "metadata": {PAYMENT_KEY: payment.id},
            "receipt": request.receipt,
        }
        return _build_charge_result(
            await self._post_json(http, "/payments", request.idempotency_key, document, msgspec.Raw)
        )

    async def find_charge(
        self,
        http: HttpClient,
        payment_id: str,
        method: str | None,
        since: datetime,
        until: datetime,
    ) -> ChargeResult | None:
        requested_at = datetime.now(UTC)
        # The list has no filter by customer, so the lookups after an outage share one listing.
        async with self._payment_index_lock:
            index = self._payment_index
            if not (index and index.since <= since and min(until, requested_at) <= index.until):
                index = self._payment_index = await self._build_payment_index(http, since)
        if (reference := index.references.get(payment_id)) is None:
            return None
        return _build_charge_result(await self._fetch_payment_document(http, reference))

    async def _build_payment_index(self, http: HttpClient, since: datetime) -> _PaymentIndex:
        index = _PaymentIndex(since - _INDEX_MARGIN, datetime.now(UTC), {})
        filters = _build_time_filter("created", index.since)
        async for page in self._iterate_pages(http, "/payments", filters):
            for summary in (decode_fragment(document, _ObjectSummary) for document in page):
                if payment_id := summary.metadata.get(PAYMENT_KEY):
                    index.references[str(payment_id)] = summary.id
        return index

    async def _fetch_payment_document(self, http: HttpClient, reference: str) -> msgspec.Raw:
        path = f"/payments/{quote(reference, safe='')}"
        return await self._call_api(http, "GET", path, msgspec.Raw)

    async def fetch_payment(
        self, http: HttpClient, payment: PaymentSnapshot
    ) -> Sequence[IncomingEvent]:
        reference = payment.provider_reference or ""
        document = await self._fetch_payment_document(http, reference)
        events = _build_events("payment", [document])
        if decode_fragment(document, _ObjectSummary).refunded_amount.get("value", "0").strip("0."):
            async for page in self._iterate_pages(http, "/refunds", {"payment_id": reference}):
                events += _build_events("refund", page)
        return events

    async def list_events(
        self, http: HttpClient, since: datetime
    ) -> AsyncIterator[Sequence[IncomingEvent]]:
        for object_type, field in (
            ("payment", "captured"),
            ("payment", "created"),
            ("refund", "created"),
        ):
            async for page in self._iterate_pages(
                http, f"/{object_type}s", _build_time_filter(field, since)
            ):
                yield _build_events(object_type, page)

    async def create_refund(self, http: HttpClient, request: RefundRequest) -> RefundUpdate:
        document = {
            "payment_id": request.payment.provider_reference,
            "amount": format_money(request.amount_minor, request.payment.currency),
            "metadata": {REFUND_KEY: request.refund_id},
            "receipt": self.build_refund_receipt(request),
        }
        refund = await self._post_json(
            http, "/refunds", request.idempotency_key, document, RefundObject
        )
        return refund.build_update()

    async def find_refund(self, http: HttpClient, request: RefundRequest) -> RefundUpdate | None:
        query = {"payment_id": request.payment.provider_reference or ""}
        async for page in self._iterate_pages(http, "/refunds", query):
            for refund in (decode_fragment(document, RefundObject) for document in page):
                if request.matches_update(update := refund.build_update()):
                    return update
        return None

    async def _iterate_pages(
        self, http: HttpClient, path: str, filters: Mapping[str, str]
    ) -> AsyncIterator[list[msgspec.Raw]]:
        query = {**filters, "limit": "100"}
        for _ in iterate_page_numbers():
            page = await self._call_api(http, "GET", path, _ListPage, params=query)
            yield page.items
            if not page.next_cursor:
                return
            query["cursor"] = page.next_cursor

    async def _post_json[T](
        self,
        http: HttpClient,
        path: str,
        idempotency_key: str,
        body: dict[str, Any],
        model: type[T],
    ) -> T:
        payload = {name: value for name, value in body.items() if value is not None}
        return await self._call_api(
            http, "POST", path, model, {"Idempotence-Key": idempotency_key}, json=payload
        )

    async def _call_api[T](
        self,
        http: HttpClient,
        method: str,
        path: str,
        model: type[T],
        headers: Mapping[str, str] | None = None,
        **options: Any,
    ) -> T:
        basic_credentials = f"{self.credentials.shop_id}:{self.credentials.secret_key}".encode()
        headers = {
            "Authorization": f"Basic {b64encode(basic_credentials).decode()}",
            **(headers or {}),
        }
        response = await call_provider(
            http, self.name, method, self.api_url + path, headers=headers, **options
        )
        if response.status == HTTPStatus.ACCEPTED:
            raise UnknownOutcomeError("HTTP 202: the request is still in progress")
        if response.is_success:
            return response.decode_body(model)
        error = response.decode_body(_ErrorResponse)
        is_key_reused = error.parameter == "Idempotence-Key"
        error_class = KeyReusedError if is_key_reused else ProviderDeclinedError
        raise error_class.from_response(response, error.code, error.parameter)


def _build_time_filter(field: str, since: datetime) -> dict[str, str]:
    return {f"{field}_at.gte": since.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%S.000Z")}


def _build_charge_result(document: msgspec.Raw) -> ChargeResult:
    return ChargeResult(
        decode_fragment(document, _ObjectSummary).id, _build_events("payment", [document])
    )


def _build_events(object_type: str, documents: Sequence[msgspec.Raw]) -> list[IncomingEvent]:
    events = []
    for document in documents:
        summary = decode_fragment(document, _ObjectSummary)
        event_type = f"{object_type}.{summary.status}"
        is_charge = PAYMENT_KEY in summary.metadata and not summary.confirmation.confirmation_url
        if event_type != "payment.pending" or is_charge:
            body = msgspec.json.encode(_StoredEvent(event_type, document))
            event_id = f"{event_type}:{summary.id}"
            if summary.income_amount:  # a corrected fee is a new event
                event_id += f":{summary.income_amount.get('value')}"
            events.append(IncomingEvent(event_id, event_type, body))
    return events
