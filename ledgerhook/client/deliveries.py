"""Signature verification of webhooks sent by Ledgerhook."""

import json
import time
from collections.abc import Mapping

from ledgerhook import signatures
from ledgerhook.client.errors import BadDelivery
from ledgerhook.client.models import Event

TOLERANCE_SECONDS = 300


def verify_delivery(secret: str, headers: Mapping[str, str], body: bytes) -> Event:
    """Return the event if the raw `body` is signed with `secret` within `TOLERANCE_SECONDS`."""
    lowercase_headers = {name.lower(): value for name, value in headers.items()}
    message_id, timestamp, signature_header = (
        lowercase_headers.get(f"webhook-{name}", "") for name in ("id", "timestamp", "signature")
    )
    expected_signature = signatures.compute_signature(
        signatures.decode_secret(secret), message_id, timestamp, body
    )
    if not signatures.has_matching_signature([expected_signature], signature_header.split()):
        raise BadDelivery("the signature does not match the secret and the raw body")
    if abs(time.time() - int(timestamp)) > TOLERANCE_SECONDS:
        raise BadDelivery("the message was not signed within five minutes of this clock")
    # Metadata that 0.1.0 stored can be nested deeper than pydantic's parser allows.
    return Event.model_validate(json.loads(body))
