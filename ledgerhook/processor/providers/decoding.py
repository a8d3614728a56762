"""Decoding of providers' JSON. A value that no adapter needs never makes a document unreadable."""

import json
import math
import re
from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial

import msgspec

from ledgerhook.processor.infrastructure.api.fields import convert_to_utc

_SUBSTITUTE = "\x1a"
"""Replaces an invalid character or number. Not printable, so it is never a valid id or amount."""
_SURROGATE_PATTERN = re.compile("[\ud800-\udfff]")
MAX_UNAUTHENTICATED_SANITIZE_BYTES = 64 * 1024
"""Sanitizing costs far more than decoding. Providers' notifications have a few kilobytes."""


def decode_json[T](
    body: bytes | msgspec.Raw, model: type[T], *, is_authenticated: bool = True
) -> T:
    """Decode `body` as `model`, or raise `ValueError` or its subclass `msgspec.ValidationError`."""
    try:
        try:
            return msgspec.json.decode(body, type=model)
        except ValueError:
            if not is_authenticated and len(body) > MAX_UNAUTHENTICATED_SANITIZE_BYTES:
                raise
            return msgspec.json.decode(_sanitize_json(bytes(body)), type=model)
    except RecursionError:
        raise ValueError("the JSON is nested too deeply") from None


def _sanitize_json(body: bytes) -> bytes:
    """Return `body` as strict JSON, with `_SUBSTITUTE` for what msgspec rejects."""
    document = json.loads(
        body.decode("utf-8-sig", "surrogateescape"),
        strict=False,
        parse_constant=lambda _literal: _SUBSTITUTE,
        parse_int=partial(_parse_number, int),
        parse_float=partial(_parse_number, float),
    )
    text = json.dumps(document, ensure_ascii=False)
    return _SURROGATE_PATTERN.sub(rf"\\u{ord(_SUBSTITUTE):04x}", text).encode()


def _parse_number(number_type: Callable[[str], float], literal: str) -> float | str:
    return number_type(literal) if math.isfinite(float(literal)) else _SUBSTITUTE


def parse_provider_time(value: object) -> datetime | None:
    """Parse Unix seconds or ISO 8601 text. Return None for any other `value`."""
    try:
        if type(value) is int:
            return convert_to_utc(datetime.fromtimestamp(value, UTC))
        return convert_to_utc(datetime.fromisoformat(value)) if isinstance(value, str) else None
    except ValueError, OverflowError, OSError:
        return None
