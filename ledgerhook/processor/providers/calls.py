"""HTTP calls to providers. Errors never quote a URL, which can contain a token."""

from collections.abc import Callable
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any

import aiohttp
import msgspec

from ledgerhook.processor.base.errors import UnavailableError
from ledgerhook.processor.infrastructure.http import HttpClient, parse_retry_after
from ledgerhook.processor.infrastructure.queues.queue import Retry, Throttled
from ledgerhook.processor.infrastructure.rate_limits.limiter import ThrottledError
from ledgerhook.processor.infrastructure.rate_limits.store import build_bucket_key
from ledgerhook.processor.providers.decoding import decode_json

MAX_RESPONSE_BYTES = 8 * 1024 * 1024
_INDETERMINATE_STATUSES = {408, 409, 425}


class ProviderDeclinedError(Exception):
    """The provider rejected the request without executing it."""

    @classmethod
    def from_response(
        cls, response: ProviderResponse, code: str, parameter: str | None = None
    ) -> ProviderDeclinedError:
        message = f"{code} ({parameter})" if parameter else code
        return cls(f"HTTP {response.status} {''.join(filter(str.isprintable, message[:200]))}")


class KeyReusedError(ProviderDeclinedError):
    """The provider has executed a request with this idempotency key and other parameters."""


class InsufficientBalanceError(ProviderDeclinedError):
    """The merchant's balance does not cover the request, so none with its key was executed."""


class AmbiguousLookupError(Exception):
    """The provider reports a total that may or may not include the request."""


class UnknownOutcomeError(Exception):
    """The provider may or may not have executed the request."""

    def __init__(self, reason: str, retry_after_seconds: float = 0) -> None:
        super().__init__(reason)
        self.retry = Retry(reason, retry_after_seconds)

    def to_request_error(
        self, provider: str, advice: str = "Try again.", **extensions: Any
    ) -> UnavailableError:
        """Convert to the error for an API caller that is waiting for the provider's response."""
        detail = f"{provider} returned no definitive response ({self}). {advice}"
        return UnavailableError("provider_unavailable", detail, **extensions)


class ProviderThrottledError(UnknownOutcomeError):
    """This request was not executed, which determines nothing about an earlier attempt."""

    def __init__(self, error: ThrottledError) -> None:
        super().__init__(str(error))
        self.retry = Throttled(str(error), error.retry_after_seconds)


@dataclass(frozen=True)
class ProviderResponse:
    status: int
    body: bytes

    @property
    def is_success(self) -> bool:
        return self.status < 300

    def decode_body[T](self, model: type[T]) -> T:
        try:
            return decode_json(self.body, model)
        except ValueError:
            raise UnknownOutcomeError(
                f"HTTP {self.status} with a body that cannot be decoded"
            ) from None


def decode_fragment[T](fragment: msgspec.Raw, model: type[T]) -> T:
    """Decode `fragment`, an object nested in a successful response, as `model`."""
    return ProviderResponse(200, bytes(fragment)).decode_body(model)


async def call_provider(
    http: HttpClient,
    provider: str,
    method: str,
    url: str,
    *,
    parse_throttle_delay: Callable[[bytes], float] = lambda _body: 0,
    **options: Any,
) -> ProviderResponse:
    """Return a 2xx or definitive 4xx response; otherwise raise `UnknownOutcomeError`.

    `parse_throttle_delay` returns the seconds to wait that the body of a 429 response states.
    """

    async def send_once() -> ProviderResponse:
        async with http.session.request(method, url, allow_redirects=False, **options) as response:
            body = bytearray()
            async for chunk in response.content.iter_any():
                body += chunk
                if len(body) > MAX_RESPONSE_BYTES:
                    raise UnknownOutcomeError(f"the response exceeds {MAX_RESPONSE_BYTES} bytes")
        if response.status == HTTPStatus.TOO_MANY_REQUESTS:
            delay_seconds = parse_retry_after(response.headers) or parse_throttle_delay(bytes(body))
            raise ThrottledError(delay_seconds, response.status)
        if response.status // 100 not in (2, 4) or response.status in _INDETERMINATE_STATUSES:
            retry_after_seconds = parse_retry_after(response.headers)
            raise UnknownOutcomeError(f"HTTP {response.status}", retry_after_seconds)
        return ProviderResponse(response.status, bytes(body))

    try:
        return await http.limiter.send_request(build_bucket_key("provider", provider), send_once)
    except ThrottledError as error:
        raise ProviderThrottledError(error) from None
    except (aiohttp.ClientError, TimeoutError) as error:
        raise UnknownOutcomeError(type(error).__name__) from None
