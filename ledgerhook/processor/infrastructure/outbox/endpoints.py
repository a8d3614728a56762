"""Endpoints: the merchant's services that receive signed webhooks."""

from datetime import datetime

from ledgerhook.processor.infrastructure.db.loaders import Index
from ledgerhook.processor.infrastructure.db.rows import Row

ENDPOINTS_LOCK = "endpoints"
"""Acquired to change an endpoint. Deliveries read without it, so that they never contend for it."""


class Endpoint(Row, frozen=True, gc=False):
    table = "endpoints"
    resource_name = "endpoint"
    key = "name"
    updatable_columns = frozenset(
        {
            "url",
            "secret",
            "event_types",
            "fulfills",
            "enabled",
            "updated_at",
            "old_secret",
            "old_secret_expires_at",
        }
    )
    encrypted_columns = ("url", "secret", "old_secret")

    name: str
    url: bytes
    secret: bytes
    event_types: list[str]
    fulfills: bool
    enabled: bool
    updated_at: datetime
    position: int
    old_secret: bytes | None = None
    old_secret_expires_at: datetime | None = None


FULFILLMENT_ENDPOINT = Index(Endpoint, "fulfills", where="fulfills", unique="one_endpoint_fulfills")
"""Look it up with the key `True`."""
