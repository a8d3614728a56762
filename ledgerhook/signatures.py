"""Standard Webhooks signatures (`v1`, HMAC-SHA256), for incoming and outgoing webhooks."""

import base64
import hmac
import secrets
from collections.abc import Iterable
from itertools import product

_SECRET_PREFIX = "whsec_"


def generate_secret() -> str:
    return _SECRET_PREFIX + base64.b64encode(secrets.token_bytes(32)).decode()


def decode_secret(secret: str) -> bytes:
    encoded_key = secret.removeprefix(_SECRET_PREFIX).rstrip("=")
    try:
        key = base64.b64decode(encoded_key + "=" * (-len(encoded_key) % 4), validate=True)
    except ValueError:
        key = b""
    if not 24 <= len(key) <= 64:
        raise ValueError(f"must be {_SECRET_PREFIX} followed by base64 of 24 to 64 bytes")
    return key


def compute_signature(key: bytes, message_id: str, timestamp: str, body: bytes) -> str:
    signed_content = f"{message_id}.{timestamp}.".encode(errors="replace") + body
    return "v1," + base64.b64encode(hmac.digest(key, signed_content, "sha256")).decode()


def build_signed_headers(
    keys: Iterable[bytes], message_id: str, timestamp: int, body: bytes
) -> dict[str, str]:
    return {
        "content-type": "application/json",
        "webhook-id": message_id,
        "webhook-timestamp": str(timestamp),
        "webhook-signature": " ".join(
            compute_signature(key, message_id, str(timestamp), body) for key in keys
        ),
    }


def has_matching_signature(
    expected_signatures: Iterable[str], received_signatures: Iterable[str]
) -> bool:
    """Return whether any received signature equals an expected one, comparing in constant time."""
    for expected_signature, received_signature in product(expected_signatures, received_signatures):
        if received_signature.isascii() and hmac.compare_digest(
            expected_signature, received_signature
        ):
            return True
    return False
