"""Opens connections to `DATABASE_URL`, which can have parameters that asyncpg does not know."""

import os
import ssl
from typing import Any
from urllib.parse import parse_qsl, urlencode, urlsplit

import asyncpg

from ledgerhook.processor.base.errors import SetupError

CONNECT_TIMEOUT_SECONDS = 5
APPLICATION_NAME = "ledgerhook"
_ROOT_FILE = "~/.postgresql/root.crt"
"""libpq's default CA file. `pathlib` would raise for a user with no home directory."""

_IGNORED_PARAMETERS = {
    # libpq's. The watchdog detects unresponsive connections.
    "keepalives",
    "keepalives_count",
    "keepalives_idle",
    "keepalives_interval",
    "tcp_user_timeout",
    "client_encoding",
    "fallback_application_name",
    "gssdelegation",
    "load_balance_hosts",
    "max_protocol_version",
    "min_protocol_version",
    "sslcompression",
    "sslsni",
    # Those that hosting providers add for other drivers.
    "connection_limit",
    "pgbouncer",
    "pool_timeout",
    "supa",
    "uselibpqcompat",
}
_UNSUPPORTED_SECURITY_PARAMETERS = {
    "channel_binding": ("disable", "prefer"),
    "gssencmode": ("disable", "prefer"),
    "require_auth": (),
    "requirepeer": (),
    "sslcertmode": ("allow",),
    "sslcrldir": (),
}
"""For each parameter that asyncpg cannot enforce, the values that require nothing."""


class Connector:
    def __init__(self, url: str) -> None:
        parts = urlsplit(url)
        parameters = dict(parse_qsl(parts.query, strict_parsing=True))
        self.requires_channel_binding = parameters.get("channel_binding") == "require"
        self.startup_timeout_seconds = max(
            CONNECT_TIMEOUT_SECONDS, float(parameters.pop("connect_timeout", 0))
        )
        credentials, separator, host_list = parts.netloc.rpartition("@")
        hosts = host_list.split(",")
        if len(hosts) > 1 and "PGTARGETSESSIONATTRS" not in os.environ:
            parameters.setdefault("target_session_attrs", "primary")
        prefix = f"postgresql://{credentials.replace('@', '%40')}{separator}"
        suffix = f"{parts.path}?{urlencode(_translate_parameters(parameters))}"
        # asyncpg has one timeout for all hosts, so it never gets past one that does not respond.
        self._rotated_urls = [
            prefix + ",".join(hosts[index:] + hosts[:index]) + suffix for index in range(len(hosts))
        ]
        self._url_index = 0

    async def open_connection(self, **options: Any) -> asyncpg.Connection[Any]:
        """Connect with asyncpg's `options`. After a timeout, start from the next host."""
        defaults: dict[str, Any] = {
            "timeout": CONNECT_TIMEOUT_SECONDS,
            "statement_cache_size": 0,
            "server_settings": {"application_name": APPLICATION_NAME},
        }
        url_count, first_index = len(self._rotated_urls), self._url_index
        for index in range(first_index, first_index + url_count):
            try:
                conn: asyncpg.Connection[Any] = await asyncpg.connect(
                    self._rotated_urls[index % url_count], **defaults | options
                )
            except TimeoutError:
                self._url_index = (index + 1) % url_count
            else:
                return conn
        raise TimeoutError


def _translate_parameters(url_parameters: dict[str, str]) -> dict[str, str]:
    """Return the parameters for asyncpg, which sends unknown ones to the server as settings."""
    parameters = {
        name: value for name, value in url_parameters.items() if name not in _IGNORED_PARAMETERS
    }
    if (schema := parameters.pop("schema", "public")) != "public":
        parameters["search_path"] = schema
    for name in ("ssl", "requiressl"):
        if parameters.pop(name, "0").lower() not in ("0", "false"):
            parameters.setdefault("sslmode", "require")
    if parameters.get("channel_binding") == "require":
        # asyncpg has no channel binding. A verified certificate also authenticates the server.
        parameters |= {"channel_binding": "disable", "sslmode": "verify-full"}
    for name, allowed_values in _UNSUPPORTED_SECURITY_PARAMETERS.items():
        if name in parameters and parameters.pop(name) not in allowed_values:
            raise SetupError(
                f"DATABASE_URL: {name} cannot be enforced; replace it with sslmode=verify-full"
            )
    root_certificate = parameters.get("sslrootcert") or os.environ.get("PGSSLROOTCERT")
    if root_certificate == "system" or (
        parameters.get("sslmode") == "verify-full"
        and not root_certificate
        and not os.path.exists(os.path.expanduser(_ROOT_FILE))  # noqa: PTH110, PTH111
    ):
        if not (system_file := ssl.get_default_verify_paths().cafile):
            raise SetupError("DATABASE_URL: this host has no CA file; add sslrootcert=FILE")
        parameters |= {"sslmode": "verify-full", "sslrootcert": system_file}
    return parameters
