"""Webhook intake: authenticate the request, and store each of its events once."""

import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial

from msgspec.structs import replace

from ledgerhook.processor.base.errors import NotFoundError
from ledgerhook.processor.infrastructure.db.batcher import Batcher
from ledgerhook.processor.infrastructure.db.tracer import Tracer
from ledgerhook.processor.infrastructure.db.unit_of_work import UnitOfWork
from ledgerhook.processor.infrastructure.metrics import BAD_SIGNATURES
from ledgerhook.processor.infrastructure.queues.jobs import build_job_id
from ledgerhook.processor.infrastructure.services import Services
from ledgerhook.processor.money_movement.inbox.poll_triggers import PollTriggers
from ledgerhook.processor.money_movement.inbox.pre_checkout import get_pre_checkout_error
from ledgerhook.processor.money_movement.inbox.rows import QUEUE
from ledgerhook.processor.money_movement.inbox.storage import (
    WebhookRecord,
    build_webhook_record,
    insert_webhooks,
)
from ledgerhook.processor.providers.adapter import AcceptedWebhook, Adapter, InvalidSignatureError
from ledgerhook.processor.providers.registry import Provider, get_adapter
from ledgerhook.processor.providers.updates import is_identifier

_ADAPTER_CACHE_SECONDS = 1
"""The maximum time for which a process still accepts a secret after it is replaced."""


class WebhookReceiver:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._adapter_cache: dict[str, tuple[float, Adapter]] = {}
        self._lookup_batcher: Batcher[str, Adapter | None] = Batcher(self._load_adapters)
        self._insert_batcher: Batcher[WebhookRecord, bool] = Batcher(
            partial(insert_webhooks, services)
        )
        self._store_record: Callable[[WebhookRecord], Awaitable[bool]] = (
            partial(self._store_traced_record, services.db.tracer)
            if services.db.tracer
            else self._insert_batcher.submit_item
        )
        self._poll_triggers = PollTriggers(services)

    async def receive_webhook(
        self, provider: str, headers: Mapping[str, str], body: bytes
    ) -> AcceptedWebhook:
        """Authenticate the webhook, and return only after its events are committed."""
        db = self._services.db
        cache_expiry, adapter = self._adapter_cache.get(provider, (0, None))
        try:
            if adapter is None or cache_expiry < time.monotonic():
                raise InvalidSignatureError
            accepted_webhook = adapter.accept_webhook(headers, body, db.clock())
        except InvalidSignatureError:  # the cached secret may be stale
            accepted_webhook = await self._accept_with_reloaded_adapter(provider, headers, body)
        for event in accepted_webhook.events:
            await self._store_record(build_webhook_record(db.cipher, provider, event, headers))
        if accepted_webhook.poll_trigger:
            await self._poll_triggers.submit_trigger(provider, accepted_webhook.poll_trigger)
        if query := accepted_webhook.pre_checkout_query:
            error_message = await db.read_snapshot(
                lambda uow: get_pre_checkout_error(uow, provider, query)
            )
            return replace(accepted_webhook, response_body=query.build_response(error_message))
        return accepted_webhook

    async def _store_traced_record(self, tracer: Tracer, record: WebhookRecord) -> bool:
        await tracer.save_job_parent(build_job_id(QUEUE, record.id))
        return await self._insert_batcher.submit_item(record)

    async def _accept_with_reloaded_adapter(
        self, provider: str, headers: Mapping[str, str], body: bytes
    ) -> AcceptedWebhook:
        adapter = (
            await self._lookup_batcher.submit_item(provider) if is_identifier(provider) else None
        )
        if adapter is None:
            raise NotFoundError("provider", provider[:64])
        try:
            return adapter.accept_webhook(headers, body, self._services.db.clock())
        except InvalidSignatureError:
            BAD_SIGNATURES.labels(provider).inc()
            raise

    async def _load_adapters(self, names: list[str]) -> Sequence[Adapter | None]:
        def read_adapters(uow: UnitOfWork) -> dict[str, Adapter]:
            return {
                provider.name: get_adapter(uow, provider.name)
                for provider in uow.get_rows(Provider, names)
            }

        cache_expiry = time.monotonic() + _ADAPTER_CACHE_SECONDS
        adapters = await self._services.db.read_snapshot(read_adapters)
        self._adapter_cache.update(
            (name, (cache_expiry, adapter)) for name, adapter in adapters.items()
        )
        return [adapters.get(name) for name in names]
