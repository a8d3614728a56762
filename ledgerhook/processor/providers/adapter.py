"""The provider-independent interface between the processor and a payment provider."""

from abc import abstractmethod
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cached_property
from typing import Any, ClassVar, Literal, NamedTuple, Protocol, Self, runtime_checkable

import msgspec
from pydantic import BaseModel

from ledgerhook.processor.base.errors import UnauthenticatedError
from ledgerhook.processor.base.ids import get_id_identity
from ledgerhook.processor.base.settings import Mode
from ledgerhook.processor.infrastructure.api.fields import Body
from ledgerhook.processor.infrastructure.http import HttpClient
from ledgerhook.processor.providers.calls import ProviderDeclinedError
from ledgerhook.processor.providers.decoding import decode_json
from ledgerhook.processor.providers.updates import (
    InvalidPayloadError,
    ProviderUpdate,
    RefundStatus,
    RefundUpdate,
)

type Receipt = dict[str, Any]
SIGNATURE_TOLERANCE_SECONDS = 300
MAX_LIST_PAGES = 10_000
RETURN_PAGE_PATH = "/v1/webhooks/checkout/return"
"""Below the webhook prefix, which is the only one that an installation publishes."""


@dataclass(frozen=True)
class Capabilities:
    refund: bool = False
    partial_refund: bool = False
    key_lifetime_seconds: float = 0
    """How long the provider deduplicates a refund or charge by its idempotency key."""
    operator_confirms: bool = False
    """Payments and refunds happen outside any API, and an operator reports them."""
    payment_window_seconds: int | None = None
    """How long an order stays open with this provider, unless the caller set an expiry."""
    currencies: tuple[str, ...] | None = None
    """None if the supported currencies depend on the account."""
    disputes: bool = False
    polling: bool = False
    """The provider's API can return the state of a single payment."""
    listing: bool = False
    """The provider's API can list the events of a time range."""
    listed_days: int | None = None
    """The retention period of that list, if it has one. Objects are listed for earlier days."""
    unsigned: bool = False
    """Webhooks are unauthenticated, so they only trigger a poll of a known payment."""
    withdraw_checkout: bool = False
    saved_methods: bool = False
    receipts: bool = False


class IncomingEvent(msgspec.Struct, frozen=True, gc=False):
    """One event of an authenticated webhook, or one object from the provider's API."""

    event_id: str | None
    """None if the id cannot be parsed; a hash of `body` is then used instead."""
    type: str
    body: bytes


class PreCheckoutQuery(NamedTuple):
    """A webhook in which the provider requests approval before it charges the customer."""

    payment_id: str | None
    amount_minor: int
    currency: str
    build_response: Callable[[str | None], bytes]
    """Builds the response body from an error message for the customer; None approves."""


class AcceptedWebhook(msgspec.Struct, frozen=True):
    events: Sequence[IncomingEvent]
    response_body: bytes = b'{"received":true}'
    content_type: str = "application/json"
    poll_trigger: str | None = None
    """The provider's id for the payment that an unsigned webhook refers to."""
    pre_checkout_query: PreCheckoutQuery | None = None


class PaymentSnapshot(msgspec.Struct, frozen=True):
    """The columns of a payment that adapters read, as of the transaction before the call."""

    id: str
    currency: str
    amount_minor: int
    provider_reference: str | None
    checkout_reference: str | None
    received_minor: int
    refunded_minor: int
    refunding_minor: int
    details: dict[str, str] | None

    @classmethod
    def from_row(cls, payment: object) -> Self:
        return msgspec.convert(payment, cls, from_attributes=True)


@dataclass(frozen=True)
class CheckoutRequest:
    payment_id: str
    order_id: str
    amount_minor: int
    currency: str
    description: str
    return_url: str | None
    created_at: datetime
    expires_at: datetime
    public_url: str
    receipt: Receipt | None = field(default=None, repr=False)
    save_method: bool = False

    @property
    def return_page_url(self) -> str:
        return self.public_url + RETURN_PAGE_PATH

    def clamp_expiry(self, min_lifetime: timedelta, max_lifetime: timedelta) -> datetime:
        """Return `expires_at`, clamped to the provider's lifetime limits; stable on retry."""
        return self.created_at + min(
            max(self.expires_at - self.created_at, min_lifetime), max_lifetime
        )


@dataclass(frozen=True)
class ChargeRequest:
    payment: PaymentSnapshot
    description: str
    method: str = field(repr=False)
    receipt: Receipt | None = field(repr=False)
    idempotency_key: str


class ChargeResult(NamedTuple):
    reference: str
    events: Sequence[IncomingEvent]


@dataclass(frozen=True)
class Checkout:
    reference: str
    url: str | None = None
    payment_reference: str | None = None
    """Set if the provider assigns the payment's id when it creates the checkout."""


@dataclass(frozen=True)
class RefundRequest:
    refund_id: str
    idempotency_key: str
    amount_minor: int
    payment: PaymentSnapshot
    reference: str | None
    """The provider's id for the refund, once known."""
    receipt: Receipt | None = field(default=None, repr=False)
    """The receipt of the original payment."""
    may_be_lost: bool = False
    """Whether it may have been paid in the lost interval of a restore."""

    def has_same_identity(self, refund_id: str | None) -> bool:
        """Return whether `refund_id` is this refund's id, or its id before a restore."""
        return get_id_identity(refund_id or "") == get_id_identity(self.refund_id)

    def matches_update(self, update: RefundUpdate) -> bool:
        """Return whether `update` reports this refund, and not an attempt that was deferred."""
        is_deferred = update.status == "failed" and update.is_balance_insufficient
        return update.reference == self.reference or (
            self.has_same_identity(update.refund_id) and not is_deferred
        )

    def build_update(self, status: RefundStatus, reference: str) -> RefundUpdate:
        """Build the update for a response that omits the refund's details."""
        payment_reference, currency = self.payment.provider_reference or "", self.payment.currency
        return RefundUpdate(
            status, payment_reference, reference, self.amount_minor, currency, self.refund_id
        )


class InvalidSignatureError(UnauthenticatedError):
    def __init__(self, detail: str = "The signature does not match.") -> None:
        super().__init__("invalid_signature", detail)


class Adapter:
    """The operations that every provider has. The `Supports*` protocols add the optional ones."""

    provider_type: ClassVar[str]
    credentials_model: ClassVar[type[BaseModel]] = Body
    settings_model: ClassVar[type[BaseModel]] = Body
    default_api_url: ClassVar[str] = ""
    test_only: ClassVar[bool] = False
    instructions: str | None = None
    event_types: ClassVar[Sequence[str]] = ()
    """The event types to subscribe to in the provider's dashboard."""
    setup_note: ClassVar[str | None] = None
    requires_return_url: ClassVar[bool] = False

    # The fields of `Capabilities` that no protocol implies.
    partial_refund = False
    key_lifetime_seconds: float = 0
    operator_confirms = False
    payment_window_seconds: int | None = None
    currencies: tuple[str, ...] | None = None
    disputes = False
    listed_days: int | None = None
    unsigned = False

    refund_lookup: ClassVar[Literal["identity", "total", "id", "none"]] = "none"
    """What `find_refund` identifies a refund by, if it has no provider reference."""

    def __init__(
        self, name: str, mode: Mode, credentials: Any, settings: Any, api_url: str | None
    ) -> None:
        self.name = name
        self.mode = mode
        self.credentials = credentials
        self.settings = settings
        self.api_url = (api_url or self.default_api_url).rstrip("/")
        self.apply_configuration()

    def apply_configuration(self) -> None:
        """Initialize the attributes that depend on `credentials` and `settings`."""

    @cached_property
    def capabilities(self) -> Capabilities:
        """Cached because `isinstance` on a protocol is too slow to run for each webhook."""
        return Capabilities(
            refund=self.operator_confirms or isinstance(self, SupportsRefunds),
            polling=isinstance(self, SupportsPolling),
            listing=isinstance(self, SupportsListing),
            withdraw_checkout=isinstance(self, SupportsCheckoutCancellation),
            saved_methods=isinstance(self, SupportsCharging),
            receipts=isinstance(self, SupportsReceipts),
            partial_refund=self.partial_refund,
            key_lifetime_seconds=self.key_lifetime_seconds,
            operator_confirms=self.operator_confirms,
            payment_window_seconds=self.payment_window_seconds,
            currencies=self.currencies,
            disputes=self.disputes,
            listed_days=self.listed_days,
            unsigned=self.unsigned,
        )

    def accept_webhook(
        self, headers: Mapping[str, str], body: bytes, now: datetime
    ) -> AcceptedWebhook:
        """Authenticate the raw `body`. This runs in the ingress, so parse only the ids."""
        raise InvalidSignatureError(f"A {self.provider_type} provider does not accept webhooks.")

    def parse_event(self, body: bytes) -> Sequence[ProviderUpdate]:
        """Parse a stored event, or raise `IgnoredEventError` or `InvalidPayloadError`."""
        raise InvalidPayloadError(f"a {self.provider_type} provider has no events")

    # Each method that takes `http`, here and in the protocols, may raise `ProviderDeclinedError` or
    # `UnknownOutcomeError`.

    async def check_credentials(self, http: HttpClient) -> None:
        """Validate the credentials with a read-only API call."""

    def require_mode(self, *, live: bool) -> None:
        if live != (self.mode == "live"):
            credentials_mode = "live" if live else "test"
            raise ProviderDeclinedError(
                f"these are {credentials_mode} credentials, and LEDGERHOOK_MODE is {self.mode}"
            )

    async def create_checkout(self, http: HttpClient, request: CheckoutRequest) -> Checkout:
        return Checkout(request.payment_id)


@runtime_checkable
class SupportsRefunds(Protocol):
    @abstractmethod
    async def create_refund(self, http: HttpClient, request: RefundRequest) -> RefundUpdate:
        """Send the refund, under `request.idempotency_key`."""

    async def find_refund(self, http: HttpClient, request: RefundRequest) -> RefundUpdate | None:
        """Return the state of this refund, or None if it is absent or cannot be determined."""
        return None


@runtime_checkable
class SupportsCharging(Protocol):
    @abstractmethod
    async def create_charge(self, http: HttpClient, request: ChargeRequest) -> ChargeResult:
        """Charge a saved method under `request.idempotency_key`."""

    @abstractmethod
    async def find_charge(
        self,
        http: HttpClient,
        payment_id: str,
        method: str | None,
        since: datetime,
        until: datetime,
    ) -> ChargeResult | None:
        """Return the charge created for `payment_id` from `since` to `until`, in any status.

        `method` is the charged token, if it is known.
        """

    def build_charge_receipt(
        self, original_receipt: Receipt, item_name: str, is_service: bool
    ) -> Receipt:
        """Return `original_receipt`, of the payment that saved the method, for another item."""
        return original_receipt


@runtime_checkable
class SupportsPolling(Protocol):
    @abstractmethod
    async def fetch_payment(
        self, http: HttpClient, payment: PaymentSnapshot
    ) -> Sequence[IncomingEvent]:
        """Fetch the current state of `payment` as events. Equal states yield equal event ids."""


@runtime_checkable
class SupportsListing(Protocol):
    name: str

    @abstractmethod
    def list_events(
        self, http: HttpClient, since: datetime
    ) -> AsyncIterator[Sequence[IncomingEvent]]:
        """Yield pages of events for `parse_event`, covering all activity from `since` on."""


@runtime_checkable
class SupportsCheckoutCancellation(Protocol):
    @abstractmethod
    async def cancel_checkout(self, http: HttpClient, reference: str) -> None:
        """Cancel the checkout. Raise `ProviderDeclinedError` if it is paid or expired."""


@runtime_checkable
class SupportsReceipts(Protocol):
    @abstractmethod
    def prorate_receipt(self, receipt: Receipt, amount_minor: int, currency: str) -> Receipt:
        """Scale the items of `receipt` to total `amount_minor`, or raise `InvalidPayloadError`."""

    def build_refund_receipt(self, request: RefundRequest) -> Receipt | None:
        """Build the receipt of a partial refund. A full refund reuses the payment's receipt."""
        if request.receipt is None or request.amount_minor == request.payment.received_minor:
            return None
        return self.prorate_receipt(request.receipt, request.amount_minor, request.payment.currency)


def decode_payload[T](
    body: bytes | msgspec.Raw, model: type[T], *, is_authenticated: bool = True
) -> T:
    try:
        return decode_json(body, model, is_authenticated=is_authenticated)
    except msgspec.ValidationError as error:
        # The message names the field, but for an enumeration it also quotes the value.
        message, _, json_path = str(error).partition(" - at ")
        message = "Unexpected value" if message.startswith("Invalid") else message
        raise InvalidPayloadError(f"{message} at {json_path or '`$`'}") from None
    except ValueError:
        raise InvalidPayloadError("the body is not valid JSON") from None


def iterate_page_numbers() -> Iterator[int]:
    """Yield page numbers, then raise, so that a truncated list is never treated as complete."""
    yield from range(MAX_LIST_PAGES)
    raise ProviderDeclinedError(
        f"the list has over {MAX_LIST_PAGES} pages; request a shorter period"
    )


def require_recent_timestamp(timestamp: str, now: datetime) -> None:
    """Reject a signed `timestamp` outside the tolerance, which limits replay attacks."""
    is_numeric = timestamp.isascii() and timestamp.isdecimal() and len(timestamp) < 13
    if not is_numeric or abs(now.timestamp() - int(timestamp)) > SIGNATURE_TOLERANCE_SECONDS:
        raise InvalidSignatureError(
            "The signature's timestamp is missing or over five minutes off."
        )
