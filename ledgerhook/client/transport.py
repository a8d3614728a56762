"""The HTTP transport, with idempotent retries."""

import asyncio
import os
import random
import uuid
from collections.abc import AsyncIterator, Mapping
from typing import Any, Self
from urllib.parse import quote

import aiohttp
from pydantic_core import to_json, to_jsonable_python
from yarl import URL

from ledgerhook.client.errors import ApiError, LedgerhookError, Unreachable, error_of
from ledgerhook.secret_files import SecretFileError, read_secret_file

DEFAULT_URL = "http://127.0.0.1:8080"
_INITIAL_BACKOFF_SECONDS, _MAX_BACKOFF_SECONDS = 0.25, 8


def path_of(*parts: str) -> str:
    """Join `parts` into a path, percent-encoding each as one segment."""
    return "".join("/" + quote(part, safe="") for part in parts)


class Transport:
    def __init__(
        self,
        url: str | None = None,
        api_key: str | None = None,
        *,
        retries: int = 4,
        timeout_seconds: float = 45,
    ) -> None:
        """`url` and `api_key` default to `LEDGERHOOK_URL` and `LEDGERHOOK_API_KEY[_FILE]`."""
        url = (url or os.environ.get("LEDGERHOOK_URL") or DEFAULT_URL).strip()
        try:
            api_key = api_key or read_secret_file("LEDGERHOOK_API_KEY")
        except SecretFileError as error:
            raise LedgerhookError(str(error)) from None
        api_key = (api_key or os.environ.get("LEDGERHOOK_API_KEY", "")).strip()
        if not url.lower().startswith(("http://", "https://")):
            raise LedgerhookError("LEDGERHOOK_URL must start with http:// or https://")
        if not api_key:
            raise LedgerhookError("LEDGERHOOK_API_KEY is not set; `keys create` makes a key")
        self._base_url = URL(url.rstrip("/").removesuffix("/v1/admin") + "/v1/admin")
        self._headers = {"Authorization": f"Bearer {api_key}", "Content-Type": "application/json"}
        self._max_retries = retries
        self._timeout = aiohttp.ClientTimeout(total=timeout_seconds, sock_connect=5)
        self._http: aiohttp.ClientSession | None = None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_error: object) -> None:
        await self.close()

    async def close(self) -> None:
        if self._http is not None:
            http, self._http = self._http, None
            await http.close()

    async def request(
        self,
        method: str,
        path: str,
        exact: Mapping[str, Any] | None = None,
        /,
        *,
        idempotency_key: str | None = None,
        **fields: Any,
    ) -> Any:
        """Call any route below `/v1/admin`. `fields` are a GET's query, or else the body.

        In a PUT, a field that is None is sent as null, which resets it. Other methods omit it; to
        send a null, put it in `exact`. Every attempt of a POST carries the same idempotency key.
        The result is the decoded JSON, or the bytes of a CSV file.
        """
        parameters = {
            name: value for name, value in fields.items() if value is not None or method == "PUT"
        }
        parameters.update(exact or {})
        url, body, headers = URL(f"{self._base_url}{path}", encoded=True), None, dict(self._headers)
        if method == "GET":
            url = url.extend_query(_encode_query(parameters))
        else:
            body = to_json(parameters)
        if method == "POST":
            headers["Idempotency-Key"] = idempotency_key or str(uuid.uuid4())
        retry_count = 0
        while True:
            try:
                return await self._send_request(method, url, body, headers)
            except LedgerhookError as error:
                error.idempotency_key = headers.get("Idempotency-Key")
                if retry_count >= self._max_retries or not _is_retryable(error):
                    raise
            backoff_seconds = min(_INITIAL_BACKOFF_SECONDS * 2**retry_count, _MAX_BACKOFF_SECONDS)
            await asyncio.sleep(backoff_seconds * (0.5 + random.random()))
            retry_count += 1

    async def _send_request(
        self, method: str, url: URL, body: bytes | None, headers: Mapping[str, str]
    ) -> Any:
        self._http = self._http or aiohttp.ClientSession(timeout=self._timeout)
        origin = self._base_url.origin()
        try:
            async with self._http.request(
                method, url, data=body, headers=headers, allow_redirects=False
            ) as response:
                if response.content_type == "application/problem+json":
                    raise error_of(await response.json())
                if (response.status, response.content_type) == (200, "text/csv"):
                    return await response.read()
                if response.status >= 300 or response.content_type != "application/json":
                    response_summary = f"HTTP {response.status}, {response.content_type}"
                    raise Unreachable(
                        f"{origin} did not answer with Ledgerhook's JSON ({response_summary})"
                    )
                return await response.json()
        except (aiohttp.ClientError, TimeoutError) as error:
            raise Unreachable(f"no answer from {origin} ({type(error).__name__})") from error

    async def items(self, path: str, /, **filters: Any) -> AsyncIterator[dict[str, Any]]:
        """Yield every item of the list at `path`, fetching one page at a time."""
        filters = {"limit": 200} | filters
        while True:
            page = await self.request("GET", path, **filters)
            for item in page["data"]:
                yield item
            if not page.get("has_more", page["next_cursor"]):
                return
            filters["cursor"] = page["next_cursor"]


def _encode_query(fields: dict[str, Any]) -> dict[str, str]:
    return {
        name: str(value).lower() if isinstance(value, bool) else str(value)
        for name, value in to_jsonable_python(fields).items()
    }


def _is_retryable(error: LedgerhookError) -> bool:
    if isinstance(error, ApiError):
        return (error.status >= 500 or error.status == 408) and error.code != "maintenance_mode"
    return True
