import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import TestClient, TestServer

from ledgerhook.processor.base.errors import UnavailableError
from ledgerhook.processor.infrastructure.api.download import Download
from ledgerhook.web.api import stream_download
from ledgerhook.web.problems import handle_errors


async def fetch_download(*chunks):
    async def generate_chunks():
        for chunk in chunks:
            if isinstance(chunk, Exception):
                raise chunk
            yield chunk

    async def handle_request(request):
        return await stream_download(request, Download("a.csv", generate_chunks()))

    app = web.Application(middlewares=[handle_errors])
    app.router.add_get("/", handle_request)
    async with TestClient(TestServer(app, host="127.0.0.1")) as client:
        response = await client.get("/")
        return response.status, await response.read()


async def test_failed_download_is_never_reported_as_complete():
    failure = UnavailableError("database_unavailable", "Try again.")
    assert await fetch_download(b"a\n", b"b\n") == (200, b"a\nb\n")
    assert (await fetch_download(failure))[0] == 503
    with pytest.raises(aiohttp.ClientError):
        await fetch_download(b"a\n", failure)
