"""A webhook receiver in a subprocess. It never responds at /hanging, and returns 204 elsewhere."""

import asyncio
import multiprocessing
import socket
from contextlib import contextmanager
from types import SimpleNamespace

import uvloop
from aiohttp import web


@contextmanager
def run_receiver():
    context = multiprocessing.get_context("spawn")
    accepted_count, hanging_count = context.RawValue("q"), context.RawValue("q")
    with socket.create_server(("127.0.0.1", 0), backlog=1024) as listener:
        process = context.Process(
            target=_run_server, args=(listener, accepted_count, hanging_count), daemon=True
        )
        process.start()
        try:
            url = f"http://127.0.0.1:{listener.getsockname()[1]}"
            yield SimpleNamespace(
                url=url, accepted_count=accepted_count, hanging_count=hanging_count
            )
        finally:
            process.kill()
            process.join()


def _run_server(listener, accepted_count, hanging_count):
    async def handle_request(request):
        await request.read()
        if request.path == "/hanging":
            hanging_count.value += 1
            await asyncio.Future()
        accepted_count.value += 1
        return web.Response(status=204)

    async def serve_requests():
        await asyncio.get_running_loop().create_server(
            web.Server(handle_request, access_log=None), sock=listener
        )
        await asyncio.to_thread(multiprocessing.parent_process().join)

    uvloop.run(serve_requests())
