"""The stored webhook row."""

from datetime import datetime

from ledgerhook.processor.infrastructure.db.rows import Row

QUEUE = "webhooks"


class Webhook(Row, frozen=True, gc=False):
    table = "provider_webhook_events"
    resource_name = "webhook"
    updatable_columns = frozenset({"ignored_reason"})
    encrypted_columns = ("body",)

    id: str
    provider: str
    provider_event_id: str
    type: str
    content_type: str | None
    user_agent: str | None
    body: bytes
    received_at: datetime
    retain_until: datetime
    ignored_reason: str | None = None
