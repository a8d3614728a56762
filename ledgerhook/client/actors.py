"""A Dramatiq actor for the caller's own broker, which requests refunds through the API."""

import asyncio
from typing import Any

import dramatiq

from ledgerhook.client.api import Ledgerhook
from ledgerhook.client.refund_requests import RefundRejectedError, request_refund

_DEFAULT_ACTOR_OPTIONS: dict[str, Any] = {
    "actor_name": "ledgerhook_refund",
    "throws": (RefundRejectedError, TypeError),  # `TypeError`: the message has invalid arguments
    "min_backoff": 1000,
    "max_backoff": 600_000,
    "max_retries": 500,
}


def create_refund_actor(
    broker: dramatiq.Broker,
    url: str | None = None,
    api_key: str | None = None,
    **actor_options: Any,
) -> dramatiq.Actor[..., None]:
    """Declare an actor that takes the arguments of `request_refund`, except `client`.

    `url` and `api_key` default to the environment of the worker. `actor_options` are Dramatiq's.
    """

    async def send_request(operation_id: str | int, arguments: dict[str, Any]) -> None:
        async with Ledgerhook(url, api_key, retries=0) as client:
            await request_refund(client, operation_id, **arguments)

    # Synchronous, so that `broker` needs no `AsyncIO` middleware.
    def process_message(operation_id: str | int, **arguments: Any) -> None:
        asyncio.run(send_request(operation_id, arguments))

    return dramatiq.actor(broker=broker, **_DEFAULT_ACTOR_OPTIONS | actor_options)(process_message)
