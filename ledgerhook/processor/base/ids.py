"""Prefixed ids. Generated ones sort by time, so they also serve as cursors and date filters."""

import hashlib
import random
import re
import time
from datetime import UTC, datetime, timedelta

import msgspec

_encode_identity = msgspec.json.Encoder(order="deterministic").encode
_IDENTITY_LENGTH = 12
_ID_PATTERN = re.compile(r"[a-z]+_0[0-9a-f]{25}")


def generate_id(prefix: str) -> str:
    """Return a unique id. It is not secret, so knowing it must never grant access."""
    return f"{prefix}_{(time.time_ns() // 1000 << 48 | random.getrandbits(48)).to_bytes(13).hex()}"


def derive_id(prefix: str, *identity: object) -> str:
    """Return the id of `identity`. It starts with `d` after the prefix; no generated id does."""
    return f"{prefix}_d{hashlib.blake2s(_encode_identity(identity)).hexdigest()[:25]}"


def get_id_lower_bound(timestamp: datetime) -> str:
    """Return the lower bound, without the prefix, of the ids generated at or after `timestamp`."""
    return f"{max(0, int(timestamp.timestamp() * 1_000_000)):014x}"


def build_identity(*parts: str) -> str:
    """Return a hash of `parts` that can replace the random suffix of an id."""
    return hashlib.blake2s("\n".join(parts).encode(errors="replace")).hexdigest()[:_IDENTITY_LENGTH]


def set_id_identity(row_id: str, identity: str) -> str:
    return row_id[:-_IDENTITY_LENGTH] + identity


def get_id_identity(row_id: str) -> str:
    return row_id[-_IDENTITY_LENGTH:]


def is_generated_id(text: str) -> bool:
    return _ID_PATTERN.fullmatch(text) is not None


def get_id_time(row_id: str) -> datetime:
    """Return when `row_id` was generated, in real time."""
    microseconds = int(row_id.rpartition("_")[2][:-_IDENTITY_LENGTH], 16)
    return datetime.fromtimestamp(0, UTC) + timedelta(microseconds=microseconds)
