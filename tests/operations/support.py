"""Shared helpers for operations tests."""

import asyncio
import base64
import os
import socket
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families
from pydantic import SecretStr

from ledgerhook.local import binaries
from ledgerhook.processor.startup import open_services
from ledgerhook.web.metrics import serve_metrics
from ledgerhook.web.server import get_socket_url, open_listening_socket, serve_http
from tests.harness import build_environment, wait_until
from tests.support import CLI_COMMAND

REPOSITORY_ROOT = Path(__file__).parents[2]


def copy_settings(settings, **changes):
    secret_fields = {"database_url", "redis_url", "encryption_keys"}
    return settings.model_copy(
        update={
            name: SecretStr(value) if name in secret_fields else value
            for name, value in changes.items()
        }
    )


def generate_encryption_key():
    return base64.b64encode(os.urandom(32)).decode()


async def run_subprocess(*command, env=None):
    """Run `command`. Return its exit code, and its standard output followed by standard error."""
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(*command, env=env, stdout=pipe, stderr=pipe)
    stdout, stderr = await process.communicate()
    return process.returncode, (stdout + stderr).decode()


async def run_cli(settings, *arguments, expected_exit_code=0):
    exit_code, output = await run_subprocess(
        *CLI_COMMAND, *arguments, env=os.environ | build_environment(settings)
    )
    assert exit_code == expected_exit_code, output
    return output


async def run_postgres_tool(name, settings, *arguments):
    program = binaries.require_program(binaries.POSTGRES).with_name(name)
    exit_code, output = await run_subprocess(
        program, "--dbname", settings.database_url.get_secret_value(), *arguments
    )
    assert exit_code == 0, output
    return output


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


async def wait_for_port(child, port):
    async def is_port_open():
        assert child.is_running
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True

    await wait_until(is_port_open)


@asynccontextmanager
async def run_additional_server(harness, *, ingress_only=False, **limits):
    """Yield the URL and load state of an additional server on the database of `harness`."""
    async with AsyncExitStack() as stack:
        services = await stack.enter_async_context(
            open_services(copy_settings(harness.db.settings, **limits))
        )
        listener = stack.enter_context(open_listening_socket("127.0.0.1", 0))
        load = await stack.enter_async_context(
            serve_http(services, listener, ingress_only=ingress_only)
        )
        yield get_socket_url(listener), load


class MetricsSnapshot:
    def __init__(self, text):
        self.text = text
        self.families = list(text_string_to_metric_families(text))

    def sum_samples(self, name, **labels):
        return sum(
            sample.value
            for family in self.families
            for sample in family.samples
            if sample.name == f"ledgerhook_{name}" and labels.items() <= sample.labels.items()
        )


async def scrape_metrics(harness, url):
    async with harness.http.get(url, headers={"Connection": "close"}) as response:
        assert response.status == 200
        return MetricsSnapshot(await response.text())


async def get_http_status(harness, url, method="GET"):
    async with harness.http.request(method, url, allow_redirects=False) as response:
        return response.status


@asynccontextmanager
async def run_metrics_server(harness):
    """Yield the URL of `/metrics`, served in the test process."""
    with open_listening_socket("127.0.0.1", 0) as listener:
        async with serve_metrics(harness.services, listener):
            yield get_socket_url(listener) + "/metrics"
