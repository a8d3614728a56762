"""Long polling: a request waits until data is available or a timeout expires."""

import asyncio
from collections.abc import AsyncIterator
from typing import Annotated

from pydantic import Field

_POLL_INTERVAL_SECONDS = 0.1

WaitSeconds = Annotated[
    int, Field(ge=0, le=30, description="If there is nothing yet, how long to wait for it.")
]


async def poll_until_timeout(wait_seconds: float) -> AsyncIterator[None]:
    """Yield immediately, then every `_POLL_INTERVAL_SECONDS` until `wait_seconds` have elapsed."""
    loop = asyncio.get_running_loop()
    deadline = loop.time() + wait_seconds
    yield
    while loop.time() < deadline:
        await asyncio.sleep(_POLL_INTERVAL_SECONDS)
        yield
