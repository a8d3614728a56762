"""Telegram Stars. A bot has a single webhook URL, so most updates are unrelated to payments."""

from collections.abc import AsyncIterator, Mapping, Sequence
from datetime import datetime
from functools import partial
from typing import Annotated, Any

import msgspec
from pydantic import Field, StringConstraints

from ledgerhook.processor.infrastructure.api.fields import Body, BotToken
from ledgerhook.processor.infrastructure.api.request import build_field_error
from ledgerhook.processor.infrastructure.http import HttpClient
from ledgerhook.processor.providers.adapter import (
    AcceptedWebhook,
    Adapter,
    Checkout,
    CheckoutRequest,
    IncomingEvent,
    InvalidSignatureError,
    PreCheckoutQuery,
    RefundRequest,
    SupportsListing,
    SupportsRefunds,
    decode_payload,
    iterate_page_numbers,
)
from ledgerhook.processor.providers.calls import (
    ProviderDeclinedError,
    UnknownOutcomeError,
    call_provider,
    decode_fragment,
)
from ledgerhook.processor.providers.decoding import parse_provider_time
from ledgerhook.processor.providers.updates import (
    InvalidPayloadError,
    PaymentReceived,
    ProviderUpdate,
    RefundUpdate,
    parse_internal_id,
)
from ledgerhook.signatures import has_matching_signature

_PAGE_SIZE = 100


class StarsCredentials(Body):
    bot_token: BotToken = Field(repr=False)
    secret_token: Annotated[
        str, StringConstraints(strip_whitespace=True, pattern=r"^[A-Za-z0-9_-]{1,256}$")
    ] = Field(repr=False)


class StarsSettings(Body):
    test_environment: bool = Field(False, description="The bot is on Telegram's test servers.")


class _User(msgspec.Struct):
    id: int


class _Price(msgspec.Struct):
    currency: str
    total_amount: int
    invoice_payload: str


class _Charge(_Price):
    telegram_payment_charge_id: str


class _PreCheckoutQuery(_Price):
    id: str


class _Message(msgspec.Struct, rename={"sender": "from"}):
    date: object = None
    sender: _User | None = None
    successful_payment: _Charge | None = None
    refunded_payment: _Charge | None = None


class _Update(msgspec.Struct):
    message: _Message = msgspec.field(default_factory=_Message)
    pre_checkout_query: _PreCheckoutQuery | None = None


class _TransactionPartner(msgspec.Struct):
    transaction_type: str | None = None
    user: _User | None = None
    invoice_payload: str = ""


class _Transaction(msgspec.Struct):
    id: str
    amount: int
    date: int
    source: _TransactionPartner | None = None
    receiver: _TransactionPartner | None = None

    def build_update(self) -> _Update:
        partner = self.source or self.receiver
        if partner is None or partner.transaction_type != "invoice_payment":
            return _Update()
        charge = _Charge("XTR", abs(self.amount), partner.invoice_payload, self.id)
        successful_payment, refunded_payment = (charge, None) if self.source else (None, charge)
        return _Update(_Message(self.date, partner.user, successful_payment, refunded_payment))


class _TransactionList(msgspec.Struct):
    transactions: list[_Transaction]


class _ResponseEnvelope(msgspec.Struct):
    ok: bool
    result: msgspec.Raw = msgspec.Raw()
    description: str = ""


class _ResponseParameters(msgspec.Struct):
    retry_after: float


class _FloodControlResponse(msgspec.Struct):
    parameters: _ResponseParameters


def _parse_retry_after(body: bytes) -> float:
    try:
        return max(0, decode_payload(body, _FloodControlResponse).parameters.retry_after)
    except InvalidPayloadError:
        return 0


class TelegramStars(Adapter, SupportsRefunds, SupportsListing):
    provider_type = "telegram_stars"
    credentials_model = StarsCredentials
    settings_model = StarsSettings
    default_api_url = "https://api.telegram.org"
    # There is no idempotency key, but Telegram refunds a charge at most once.
    key_lifetime_seconds = 365 * 86400
    refund_lookup = "identity"
    currencies = ("XTR",)
    event_types = ("pre_checkout_query", "message")
    setup_note = (
        "Give the URL, the types (as allowed_updates) and secret_token to setWebhook. A bot that"
        " has a webhook of its own forwards its payment updates instead."
    )
    credentials: StarsCredentials
    settings: StarsSettings

    def apply_configuration(self) -> None:
        if self.settings.test_environment and self.mode == "live":
            raise build_field_error("settings.test_environment", "needs LEDGERHOOK_MODE to be test")

    def accept_webhook(
        self, headers: Mapping[str, str], body: bytes, now: datetime
    ) -> AcceptedWebhook:
        received_token = headers.get("X-Telegram-Bot-Api-Secret-Token", "")
        if not has_matching_signature([self.credentials.secret_token], [received_token]):
            raise InvalidSignatureError("The secret token does not match.")
        try:
            update = decode_payload(body, _Update)
        except InvalidPayloadError:
            is_payment_update = b'"successful_payment"' in body or b'"refunded_payment"' in body
            return AcceptedWebhook(
                [IncomingEvent(None, "", body)] if is_payment_update else [], b"{}"
            )
        pre_checkout_query = None
        if query := update.pre_checkout_query:
            payment_id, build_response = (
                parse_internal_id("pay", query.invoice_payload),
                partial(_build_pre_checkout_response, query.id),
            )
            pre_checkout_query = PreCheckoutQuery(
                payment_id, query.total_amount, query.currency, build_response
            )
        return AcceptedWebhook(_build_events(update), b"{}", pre_checkout_query=pre_checkout_query)

    def parse_event(self, body: bytes) -> Sequence[ProviderUpdate]:
        message = decode_payload(body, _Update).message
        charge = message.successful_payment or message.refunded_payment
        if charge is None:
            raise InvalidPayloadError(
                "the update has no `successful_payment` or `refunded_payment`"
            )
        reference, amount_and_currency = (
            charge.telegram_payment_charge_id,
            (charge.total_amount, charge.currency),
        )
        occurred_at = parse_provider_time(message.date)
        if message.successful_payment is None:
            return [
                RefundUpdate(
                    "succeeded",
                    reference,
                    f"refund:{reference}",
                    *amount_and_currency,
                    None,
                    occurred_at,
                )
            ]
        payer_details = {"payer_id": str(message.sender.id)} if message.sender else None
        payment_id = parse_internal_id("pay", charge.invoice_payload)
        return [
            PaymentReceived(
                reference,
                *amount_and_currency,
                None,
                payment_id,
                occurred_at,
                details=payer_details,
            )
        ]

    async def check_credentials(self, http: HttpClient) -> None:
        await self._call_api(http, "getMe", _User)

    async def create_checkout(self, http: HttpClient, request: CheckoutRequest) -> Checkout:
        title = request.description[:32]
        url = await self._call_api(
            http,
            "createInvoiceLink",
            str,
            title=title,
            description=request.description[:255],
            payload=request.payment_id,
            currency=request.currency,
            prices=[{"label": title, "amount": request.amount_minor}],
        )
        return Checkout(request.payment_id, url)

    async def create_refund(self, http: HttpClient, request: RefundRequest) -> RefundUpdate:
        reference = request.payment.provider_reference
        payer_id = (request.payment.details or {}).get("payer_id")
        if payer_id is None:
            raise ProviderDeclinedError("the payment's `details` have no `payer_id`")
        arguments = {"user_id": int(payer_id), "telegram_payment_charge_id": reference}
        try:
            await self._call_api(http, "refundStarPayment", bool, **arguments)
        except ProviderDeclinedError as error:
            if "CHARGE_ALREADY_REFUNDED" not in str(error):
                raise
        return request.build_update("succeeded", f"refund:{reference}")

    async def list_events(
        self, http: HttpClient, since: datetime
    ) -> AsyncIterator[Sequence[IncomingEvent]]:
        start_page = await self._find_start_page(http, since.timestamp())
        for page_offset in iterate_page_numbers():
            page = await self._fetch_transactions(http, start_page + page_offset, _PAGE_SIZE)
            recent_transactions = [
                transaction for transaction in page if transaction.date >= since.timestamp()
            ]
            yield [
                event
                for transaction in recent_transactions
                for event in _build_events(transaction.build_update())
            ]
            if len(page) < _PAGE_SIZE:
                return

    async def _find_start_page(self, http: HttpClient, timestamp: float) -> int:
        """Binary-search for the last page that starts before `timestamp`; there is no filter."""
        lower_bound, upper_bound = 0, None
        for _ in range(64):
            probe_page = (
                2 * lower_bound + 1 if upper_bound is None else (lower_bound + upper_bound) // 2
            )
            if probe_page == lower_bound:
                return lower_bound
            transactions = await self._fetch_transactions(http, probe_page, 1)
            lower_bound, upper_bound = (
                (probe_page, upper_bound)
                if transactions and transactions[0].date < timestamp
                else (lower_bound, probe_page)
            )
        raise UnknownOutcomeError("the search of the transaction list did not converge")

    async def _fetch_transactions(
        self, http: HttpClient, page_index: int, limit: int
    ) -> list[_Transaction]:
        query = {"offset": page_index * _PAGE_SIZE, "limit": limit}
        return (
            await self._call_api(http, "getStarTransactions", _TransactionList, **query)
        ).transactions

    async def _call_api[T](
        self, http: HttpClient, method: str, model: type[T], **arguments: Any
    ) -> T:
        environment = "/test" if self.settings.test_environment else ""
        url = f"{self.api_url}/bot{self.credentials.bot_token}{environment}/{method}"
        response = await call_provider(
            http, self.name, "POST", url, parse_throttle_delay=_parse_retry_after, json=arguments
        )
        envelope = response.decode_body(_ResponseEnvelope)
        if not envelope.ok:
            raise ProviderDeclinedError.from_response(response, envelope.description)
        return decode_fragment(envelope.result, model)


def _build_events(update: _Update) -> list[IncomingEvent]:
    """Build events keyed by charge id, since update ids restart. Only parsed fields are stored."""
    successful_payment = update.message.successful_payment
    charge = successful_payment or update.message.refunded_payment
    if charge is None:
        return []
    event_type = "successful_payment" if successful_payment else "refunded_payment"
    event_id = f"{event_type}:{charge.telegram_payment_charge_id}"
    return [IncomingEvent(event_id, event_type, msgspec.json.encode(update))]


def _build_pre_checkout_response(query_id: str, error_message: str | None) -> bytes:
    method_call = {"method": "answerPreCheckoutQuery", "pre_checkout_query_id": query_id}
    result_fields = {"ok": False, "error_message": error_message} if error_message else {"ok": True}
    return msgspec.json.encode({**method_call, **result_fields})
