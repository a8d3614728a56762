"""A merchant's endpoint on loopback, which verifies each message with the reference library."""

import asyncio
from contextlib import asynccontextmanager

from aiohttp import web
from aiohttp.test_utils import RawTestServer
from standardwebhooks import Webhook


class WebhookReceiver:
    def __init__(self):
        self.status, self.response_headers = 204, {}
        self.response_enabled = asyncio.Event()
        self.response_enabled.set()
        self.requests = []

    async def handle_request(self, request):
        self.requests.append((request.path, dict(request.headers), await request.read()))
        await self.response_enabled.wait()
        return web.Response(status=self.status, headers=self.response_headers)

    async def register_endpoint(self, harness, name="shop", **settings):
        endpoint = await harness.put(f"/endpoints/{name}", {"url": self.url} | settings)
        self.secret = endpoint["secret"] or self.secret
        return endpoint

    def list_messages(self, type=None, secret=None):
        webhook = Webhook(secret or self.secret)
        messages = [webhook.verify(body, headers) for _, headers, body in self.requests]
        return [message for message in messages if type in (None, message["type"])]


@asynccontextmanager
async def run_receiver():
    receiver = WebhookReceiver()
    async with RawTestServer(receiver.handle_request, host="127.0.0.1") as server:
        receiver.url = str(server.make_url("/hook"))
        try:
            yield receiver
        finally:
            receiver.response_enabled.set()
