"""Rules for HTTP: header limits and, for outgoing requests, blocked addresses and `Retry-After`.

Private addresses are allowed. Link-local ones are not: cloud hosts serve their credentials there.
"""

import errno
import socket
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from ipaddress import IPv6Address, ip_address
from typing import Any

from aiohttp import AddrInfoType, ClientSession

from ledgerhook.processor.infrastructure.rate_limits.limiter import RateLimiter

MAX_HEADER_BYTES = 32 * 1024
HEADER_LIMITS: dict[str, Any] = {
    "max_line_size": MAX_HEADER_BYTES,
    "max_field_size": MAX_HEADER_BYTES,
    "max_headers": MAX_HEADER_BYTES // len("a:\r\n"),
}
"""Options for aiohttp's servers and clients, whose defaults are 8 KiB a line and 128 headers."""


@dataclass(frozen=True)
class HttpClient:
    """Each request of `session` to a provider or an endpoint runs in `limiter.send_request`."""

    session: ClientSession
    limiter: RateLimiter


class LinkLocalAddressError(OSError):
    def __init__(self) -> None:
        super().__init__(errno.EACCES, "the address is link-local")


def is_link_local(host: str) -> bool:
    """Return whether `host` is a link-local IP address in any notation. Names are not resolved."""
    try:
        address_infos = socket.getaddrinfo(
            host.partition("%")[0], None, flags=socket.AI_NUMERICHOST
        )
    except OSError, ValueError:
        return False
    address = ip_address(address_infos[0][4][0])
    if isinstance(address, IPv6Address) and address.ipv4_mapped:
        return address.ipv4_mapped.is_link_local
    return address.is_link_local


def create_filtered_socket(address: AddrInfoType) -> socket.socket:
    """Create a socket for the resolved `address`, unless it is link-local.

    As a connector's socket factory, this runs after name resolution and before connecting.
    """
    family, socket_type, protocol, _, (host, *_) = address
    if is_link_local(str(host)):
        raise LinkLocalAddressError
    return socket.socket(family, socket_type, protocol)


def parse_retry_after(headers: Mapping[str, str]) -> float:
    value = headers.get("Retry-After", "0").strip()
    try:
        if value.isdecimal():
            return float(value)
        return max(0, (parsedate_to_datetime(value) - datetime.now(UTC)).total_seconds())
    except TypeError, ValueError:
        return 0
