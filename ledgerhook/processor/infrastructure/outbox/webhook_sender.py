"""One attempt to deliver a Standard Webhooks message to an endpoint."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial
from http import HTTPStatus
from typing import Annotated, Any

import aiohttp
import msgspec
from pydantic import AfterValidator
from yarl import URL

from ledgerhook import signatures
from ledgerhook.processor.base.ids import generate_id
from ledgerhook.processor.infrastructure.api.fields import Url
from ledgerhook.processor.infrastructure.db.rows import Row
from ledgerhook.processor.infrastructure.db.unit_of_work import Command, UnitOfWork
from ledgerhook.processor.infrastructure.http import (
    HttpClient,
    LinkLocalAddressError,
    is_link_local,
    parse_retry_after,
)
from ledgerhook.processor.infrastructure.outbox.endpoints import Endpoint
from ledgerhook.processor.infrastructure.queues.jobs import Job
from ledgerhook.processor.infrastructure.queues.queue import ExternalCall, Outcome, Retry, Throttled
from ledgerhook.processor.infrastructure.rate_limits.limiter import ThrottledError
from ledgerhook.processor.infrastructure.rate_limits.store import build_bucket_key
from ledgerhook.processor.infrastructure.services import CALL_TIMEOUT_SECONDS, Services

RecordAttemptCommand = Command[Outcome]
"""An alias, because a subscript in a nested function's signature is evaluated per message."""

_HOUR_SECONDS = 3600
BACKOFF_SECONDS = (
    1,
    5,
    30,
    120,
    600,
    1800,
    *(hours * _HOUR_SECONDS for hours in (1, 2, 4, 8, 12, 20, 24)),
)
"""Fourteen attempts over three days."""
RESUME_SIGNAL = "outbox_resumes"
"""The signal that an endpoint or maintenance mode has changed."""


def _validate_outgoing_url(text: str) -> str:
    url = URL(text)
    if not url.raw_host:
        raise ValueError("must name a host")
    if is_link_local(url.raw_host):
        raise ValueError("must not be a link-local address")
    return text


OutgoingUrl = Annotated[Url, AfterValidator(_validate_outgoing_url)]


class Message(msgspec.Struct, frozen=True, gc=False):
    id: str
    type: str
    timestamp: datetime
    subject_id: str
    data: msgspec.Raw


class DeliveryAttempt(Row, frozen=True, gc=False):
    table = "delivery_attempts"

    id: str
    endpoint: str
    message_id: str
    type: str
    number: int
    http_status: int | None
    error: str | None
    duration_ms: int
    created_at: datetime


@dataclass(frozen=True)
class PostResult:
    http_status: int | None
    retry: Retry | None
    """None after a 2xx."""


async def post_request(http: HttpClient, bucket_key: str, url: URL, **options: Any) -> PostResult:
    """POST to `url`. Discard the response body and error text, which can contain secrets."""

    async def send_once() -> aiohttp.ClientResponse:
        async with http.session.post(url, allow_redirects=False, **options) as response:
            if response.status == HTTPStatus.TOO_MANY_REQUESTS:
                raise ThrottledError(parse_retry_after(response.headers), response.status)
            return response

    try:
        response = await http.limiter.send_request(bucket_key, send_once)
    except ThrottledError as error:
        return PostResult(error.http_status, Throttled(str(error), error.retry_after_seconds))
    except TimeoutError:
        return PostResult(None, Retry(f"no response in {CALL_TIMEOUT_SECONDS} s"))
    except (aiohttp.ClientError, ValueError) as error:
        is_blocked = isinstance(error.__cause__, LinkLocalAddressError)
        return PostResult(
            None, Retry("the address is link-local" if is_blocked else type(error).__name__)
        )
    status = response.status
    if 200 <= status < 300:
        return PostResult(status, None)
    reason = f"HTTP {status}" + (": redirects are not followed" if 300 <= status < 400 else "")
    return PostResult(status, Retry(reason, parse_retry_after(response.headers)))


def _decrypt_endpoint(uow: UnitOfWork, endpoint: Endpoint) -> tuple[URL, list[bytes]]:
    def decrypt_text(encrypted_value: bytes) -> str:
        return uow.cipher.decrypt_value(encrypted_value, endpoint.name).decode()

    secrets = [endpoint.secret]
    if endpoint.old_secret and uow.now < (endpoint.old_secret_expires_at or uow.now):
        secrets.append(endpoint.old_secret)
    return URL(decrypt_text(endpoint.url)), [
        signatures.decode_secret(decrypt_text(secret)) for secret in secrets
    ]


def build_delivery_call(
    uow: UnitOfWork,
    job: Job,
    endpoint: Endpoint,
    message: Message,
    on_accepted: Callable[[UnitOfWork], object] | None = None,
) -> ExternalCall:
    """Return a call that posts `message` and records the attempt.

    After a 2xx response, `on_accepted` runs in the command that records it.
    """
    url, keys = uow.memoize_value(endpoint.url, partial(_decrypt_endpoint, uow, endpoint))

    async def send_webhook(services: Services) -> RecordAttemptCommand:
        body, start_time = msgspec.json.encode(message), time.monotonic()
        headers = signatures.build_signed_headers(keys, message.id, int(time.time()), body)
        bucket_key = build_bucket_key("endpoint", endpoint.name)
        post_result = await post_request(services.http, bucket_key, url, data=body, headers=headers)
        return partial(record_attempt, post_result, round((time.monotonic() - start_time) * 1000))

    def record_attempt(post_result: PostResult, duration_ms: int, uow: UnitOfWork) -> Outcome:
        if isinstance(post_result.retry, Throttled) and post_result.http_status is None:
            return post_result.retry  # no request was sent
        if on_accepted and not post_result.retry:
            on_accepted(uow)
        attempt = DeliveryAttempt(
            id=generate_id("att"),
            endpoint=endpoint.name,
            message_id=message.id,
            type=message.type,
            number=job.attempts + 1,
            http_status=post_result.http_status,
            error=post_result.retry.reason if post_result.retry else None,
            duration_ms=duration_ms,
            created_at=uow.now,
        )
        uow.add(attempt)
        return post_result.retry

    return ExternalCall(send_webhook)


def suspend_job(uow: UnitOfWork, job: Job, created_at: datetime) -> None:
    """Suspend `job` until `RESUME_SIGNAL` is sent, without counting an attempt.

    In case it misses the signal, it also becomes due after a delay that grows with the time elapsed
    from `created_at`, so that a backlog stays cheap.
    """
    due_at = uow.now + max(timedelta(minutes=1), (uow.now - created_at) / 10)
    uow.update(job, due_at=due_at, waits_for=RESUME_SIGNAL, lease=None)
