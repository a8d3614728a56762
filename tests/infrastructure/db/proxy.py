"""A loopback TCP proxy for a test's own server, which can stop forwarding."""

import asyncio
from contextlib import asynccontextmanager, suppress
from urllib.parse import parse_qsl, urlsplit

from tests.operations.support import copy_settings


class Proxy:
    def __init__(self, database_url):
        self._url = urlsplit(database_url)
        self.client_writers, self.silenced_writers = [], set()
        self.is_silent = False
        """Whether new connections also discard all traffic."""
        self.server = self.host = None

    def close_sockets(self):
        self.server.close()
        for writer in self.client_writers:
            writer.close()

    def silence_connections(self):
        """Discard all traffic on the established connections, without closing them."""
        self.silenced_writers.update(self.client_writers)

    def build_settings(self, settings, hosts=None, query=""):
        credentials = self._url.netloc.partition("@")[0]
        url = f"postgresql://{credentials}@{hosts or self.host}{self._url.path}?{query}"
        return copy_settings(settings, database_url=url)

    async def handle_client(self, client_reader, client_writer):
        self.client_writers.append(client_writer)
        if self.is_silent:
            return
        query = dict(parse_qsl(self._url.query))
        server_reader, server_writer = await (
            asyncio.open_connection(self._url.hostname, self._url.port)
            if self._url.hostname
            else asyncio.open_unix_connection(f"{query['host']}/.s.PGSQL.{query['port']}")
        )

        async def forward_data(reader, writer):
            with suppress(OSError):
                while data := await reader.read(65536):
                    if client_writer not in self.silenced_writers:
                        writer.write(data)
            if client_writer not in self.silenced_writers or reader is client_reader:
                writer.close()

        await asyncio.gather(
            forward_data(client_reader, server_writer), forward_data(server_reader, client_writer)
        )


@asynccontextmanager
async def run_proxy(settings):
    proxy = Proxy(settings.database_url.get_secret_value())
    async with await asyncio.start_server(proxy.handle_client, "127.0.0.1", 0) as server:
        proxy.server, proxy.host = server, f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
        try:
            yield proxy
        finally:
            proxy.close_sockets()
