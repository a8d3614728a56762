"""The checks that all input passes before its model. Each raises a `ValidationError`."""

import json
import math
import re
from collections.abc import Iterable
from typing import Any

from pydantic import ValidationError
from pydantic_core import PydanticCustomError

MAX_NESTING_DEPTH = 32
"""Events add a few levels to a request's, and common JSON parsers stop at 64."""
_DEPTH_MESSAGE = f"must be nested at most {MAX_NESTING_DEPTH} levels deep"
# PostgreSQL stores neither NUL nor a surrogate. `surrogateescape` decodes invalid UTF-8 as one.
_INVALID_CHARACTERS = re.compile("[\x00\ud800-\udfff]")
# Objects become tuples of pairs, which keep duplicate keys. A number too large becomes infinite.
_decode_json = json.JSONDecoder(object_pairs_hook=tuple, parse_int=float).decode


def validate_parameters(parameters: Iterable[tuple[str, str]]) -> None:
    """Reject invalid text and repeated names in path, query or header `parameters`."""
    _validate_value(tuple(parameters), ())


def validate_json_body(body: bytes) -> None:
    """Reject a `body` that is ambiguous, or could not be stored and parsed again unchanged."""
    try:
        document = _decode_json(body.decode(errors="surrogateescape"))
    except RecursionError:
        raise _build_error((), _DEPTH_MESSAGE) from None
    except json.JSONDecodeError as error:
        raise _build_error((), f"is not valid JSON: {error}") from None
    _validate_value(document, ())


def _validate_value(value: Any, location: tuple[str | int, ...]) -> None:
    if isinstance(value, str):
        if _INVALID_CHARACTERS.search(value):
            raise _build_error(location, "must be valid UTF-8 without the NUL character")
    elif isinstance(value, float):
        if not math.isfinite(value):
            raise _build_error(location, "must be a finite number within a double's range")
    elif isinstance(value, tuple | list):
        if len(location) >= MAX_NESTING_DEPTH:
            raise _build_error(location[:1], _DEPTH_MESSAGE)
        seen_keys = set()
        for key, item in value if isinstance(value, tuple) else enumerate(value):
            item_location = (*location, key)
            if key in seen_keys:
                raise _build_error(item_location, "must be given only once")
            seen_keys.add(key)
            _validate_value(key, item_location)
            _validate_value(item, item_location)


def _build_error(location: Iterable[str | int], message: str) -> ValidationError:
    printable_location = tuple(_INVALID_CHARACTERS.sub("\ufffd", str(part)) for part in location)
    error_type = PydanticCustomError("invalid_input", "{message}", {"message": message})
    return ValidationError.from_exception_data(
        "request", [{"type": error_type, "loc": printable_location, "input": None}]
    )
