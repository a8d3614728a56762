"""The fast path: a typical webhook goes from aiohttp's parser directly to `WebhookReceiver`.

aiohttp's request, router, middlewares and response cost as much as the rest of receiving a webhook.
Any other request (large, chunked, pipelined, over a limit) goes through them to the same receiver.
"""

import asyncio
import re
from functools import lru_cache
from typing import Any

from aiohttp import web
from aiohttp.http import HttpVersion11, RawRequestMessage
from aiohttp.streams import StreamReader

from ledgerhook.processor.infrastructure.http import MAX_HEADER_BYTES
from ledgerhook.processor.money_movement.inbox.intake import WebhookReceiver
from ledgerhook.web.connections import REQUEST_BUFFER_BYTES, Connection, ServerLoad
from ledgerhook.web.ingress import WEBHOOK_ROUTE
from ledgerhook.web.problems import build_error_response, serialize_response

_WEBHOOK_PATH_PATTERN = re.compile(WEBHOOK_ROUTE.format(provider="([a-z0-9][a-z0-9_.-]*)"))


class FastPathConnection(Connection):
    """Resolves `_waiter`, which aiohttp's request loop awaits, only for non-fast-path requests."""

    def __init__(
        self, receiver: WebhookReceiver, load: ServerLoad, server: web.Server, **options: Any
    ) -> None:
        super().__init__(load, server, **options)
        self._receiver = receiver

    def resume_reading(self, resume_parser: bool = True) -> None:
        if self._reading_paused:  # otherwise aiohttp parses an empty buffer after each read
            super().resume_reading(resume_parser)

    def parse_data(self, data: bytes) -> None:
        waiter, self._waiter = self._waiter, None
        super().parse_data(data)
        self._waiter = waiter
        self._dispatch_request()

    def _dispatch_request(self) -> None:
        waiter = self._waiter
        if self.is_handling_request or not self._messages or waiter is None or waiter.done():
            return
        message, payload = self._messages[0]
        if not (
            isinstance(message, RawRequestMessage)
            and (provider_name := self._match_provider_name(message))
        ):
            waiter.set_result(None)
        elif payload.is_eof() and self._parser:
            self._messages.popleft()
            self._parser.message_consumed()
            self._next_keepalive_close_time = self._loop.time() + self._keepalive_timeout
            self.admit_request()
            self.load.fast_path_tasks[self] = asyncio.create_task(
                self._handle_webhook(provider_name, message, payload)
            )

    def _match_provider_name(self, message: RawRequestMessage) -> str | None:
        """Return the provider name if `message` is a webhook eligible for the fast path."""
        path_match = _WEBHOOK_PATH_PATTERN.fullmatch(message.path)
        is_eligible = (
            path_match
            and (message.method, message.version) == ("POST", HttpVersion11)
            and not (message.should_close or message.upgrade or "Expect" in message.headers)
            and 0 < int(message.headers.get("Content-Length", 0)) <= REQUEST_BUFFER_BYTES
            and self.buffered_bytes <= MAX_HEADER_BYTES
            and len(self._messages) == 1
            and not (self.writing_paused or self.load.is_full)
        )
        return path_match[1] if path_match and is_eligible else None

    async def _handle_webhook(
        self, provider_name: str, message: RawRequestMessage, payload: StreamReader
    ) -> None:
        try:
            receipt = await self._receiver.receive_webhook(
                provider_name, message.headers, payload.read_nowait()
            )
            status, response_bytes = (
                200,
                _serialize_success_response(receipt.response_body, receipt.content_type),
            )
        except Exception as error:
            error_response = build_error_response(error, message.method, message.path)
            status, response_bytes = error_response.status, serialize_response(error_response)
        del self.load.fast_path_tasks[self]
        if self.transport is not None and not self.transport.is_closing():
            self.transport.write(response_bytes)
        self.release_request(WEBHOOK_ROUTE, status)
        self.finish_request(message.raw_headers, payload)
        if self._messages and self.is_accepting_requests:
            self._dispatch_request()


@lru_cache(maxsize=64)
def _serialize_success_response(body: bytes, content_type: str) -> bytes:
    return serialize_response(web.Response(body=body, content_type=content_type))
