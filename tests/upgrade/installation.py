"""A checkout of Ledgerhook, of any version, driven only through its CLI, HTTP and the database."""

import asyncio
import base64
import json
import os
import sys
import uuid
from contextlib import asynccontextmanager
from pathlib import Path
from tempfile import NamedTemporaryFile
from urllib.parse import urlsplit

import aiohttp
import asyncpg

from tests.servers import run_test_servers

REPOSITORY_ROOT = Path(__file__).parents[2]
RELEASE_DIRECTORY = Path(__file__).with_name("release")
ENCRYPTION_KEY = base64.b64encode(bytes(range(32))).decode()


async def poll_until(check, timeout_seconds=90):
    """Return the first true result of the coroutine function `check`."""
    async with asyncio.timeout(timeout_seconds):
        while not (result := await check()):
            await asyncio.sleep(0.1)
    return result


class Installation:
    def __init__(self, database_url, redis_url, checkout=REPOSITORY_ROOT, python=sys.executable):
        self.database_url, self.checkout, self.python = database_url, checkout, python
        self.environment = os.environ | {
            "DATABASE_URL": database_url,
            "REDIS_URL": redis_url,
            "APP_DATA_ENCRYPTION_KEY": ENCRYPTION_KEY,
            "LEDGERHOOK_MODE": "test",
            "LEDGERHOOK_LOG_LEVEL": "info",
            "PYTHONPATH": str(checkout),
        }
        self.url = self.metrics_url = self.api_key = None

    async def _start_python(self, *arguments, **streams):
        return await asyncio.create_subprocess_exec(
            self.python, *arguments, cwd=self.checkout, env=self.environment, **streams
        )

    async def run_python(self, *arguments):
        """Return the standard output of a process that must exit with 0."""
        pipe = asyncio.subprocess.PIPE
        process = await self._start_python(*arguments, stdout=pipe, stderr=pipe)
        output, errors = await process.communicate()
        assert process.returncode == 0, (output + errors).decode()
        return output.decode()

    async def run_command(self, *arguments):
        return await self.run_python("-m", "ledgerhook", *arguments)

    @asynccontextmanager
    async def run_process(self, ready_event, *arguments):
        """Run a command until the block ends. Yields the process and its `ready_event` record."""
        with NamedTemporaryFile() as log_file:
            process = await self._start_python("-m", "ledgerhook", *arguments, stderr=log_file)

            async def find_ready_record():
                log = Path(log_file.name).read_text()
                assert process.returncode is None, log
                lines = [line for line in log.split("\n")[:-1] if f'"{ready_event}"' in line]
                return lines and json.loads(lines[0])

            try:
                yield process, await poll_until(find_ready_record)
            finally:
                if process.returncode is None:
                    process.terminate()
                await process.wait()

    @asynccontextmanager
    async def run_server(self):
        arguments = ("serve", "--port", "0", "--metrics-port", "0")
        async with self.run_process("serving", *arguments) as (_, record):
            self.url, self.metrics_url = record["url"], record["metrics_url"]
            yield

    async def create_api_key(self):
        output = await self.run_command("keys", "create", "upgrade", "--scope", "admin")
        self.api_key = output.strip()

    async def send_request(self, method, path, body=None, idempotency_key=None):
        """Return the status and the JSON body of a response of the admin API."""
        headers = {
            "Authorization": f"Bearer {self.api_key}",
            "Idempotency-Key": idempotency_key or uuid.uuid4().hex,
        }
        url = f"{self.url}/v1/admin{path}"
        async with aiohttp.request(method, url, json=body, headers=headers) as response:
            is_json = response.content_type.endswith("json")
            return response.status, await response.json(content_type=None) if is_json else None

    async def call_api(self, method, path, body=None, idempotency_key=None):
        status, response = await self.send_request(method, path, body, idempotency_key)
        assert status < 300, (method, path, response)
        return response

    async def fetch_rows(self, statement, *arguments):
        connection = await asyncpg.connect(self.database_url)
        try:
            return await connection.fetch(statement, *arguments)
        finally:
            await connection.close()

    async def fetch_column(self, statement, *arguments):
        return [row[0] for row in await self.fetch_rows(statement, *arguments)]


@asynccontextmanager
async def create_installation(servers, **options):
    """Yield an `Installation` on a new, empty database."""
    name = f"upgrade_{uuid.uuid4().hex}"
    administrator = Installation(servers.database_url, servers.redis_url)
    await administrator.fetch_rows(f"CREATE DATABASE {name} TEMPLATE template0")
    try:
        database_url = urlsplit(servers.database_url)._replace(path=f"/{name}").geturl()
        yield Installation(database_url, servers.redis_url, **options)
    finally:
        await administrator.fetch_rows(f"DROP DATABASE {name} (FORCE)")


def run_generator(generate):
    """Await `generate(installation)` for the checkout in `sys.argv[1]`, on an empty database."""
    checkout = Path(sys.argv[1]).resolve()
    with run_test_servers() as servers:
        python = checkout / ".venv/bin/python"
        installation = Installation(servers.database_url, servers.redis_url, checkout, python)
        asyncio.run(generate(installation))
