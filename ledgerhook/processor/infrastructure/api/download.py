"""The response of a route that streams a file instead of a JSON document."""

from collections.abc import AsyncGenerator
from dataclasses import dataclass


@dataclass(frozen=True)
class Download:
    """A streamed file. A `RequestError` before the first chunk becomes a normal error response.

    A later failure aborts the connection, so that a partial file never appears complete.
    """

    filename: str
    chunks: AsyncGenerator[bytes]
    content_type: str = "text/csv; charset=utf-8"
