"""The installation under test: two servers, two workers, PostgreSQL and Redis."""

import asyncio
import base64
import os
import re
import sys
from contextlib import AsyncExitStack, asynccontextmanager
from urllib.parse import quote

import asyncpg

from bench.harness.installation import BASE_COMMAND, Installation
from bench.harness.support import find_free_port
from ledgerhook.local.child_processes import create_temporary_directory
from ledgerhook.local.instances import run_private_servers
from ledgerhook.local.postgres import DATABASE, PORT
from proof.chaos.http_client import CheckFailure, retry_until_timeout
from proof.chaos.proxy import DatabaseProxy

SOCKET_NAME = f".s.PGSQL.{PORT}"
READY_LOG_PATTERN = re.compile(rb'"(serving|working)"')
SERVER_NAMES, WORKER_NAMES = ("server0", "server1"), ("worker0", "worker1")
DRAMATIQ_COMMAND = (sys.executable, "-m", "dramatiq")
DRAMATIQ_ARGUMENTS = ("ledgerhook.workers.actors", "--processes", "1")
ERROR_LOG_PATTERN = re.compile(r'^.*"level": ?"error".*$', re.MULTILINE)


class ManagedProcess:
    """A server or worker that is supervised, as by a service manager."""

    def __init__(self, name, installation, log_path, command, arguments):
        self._installation, self._command, self._arguments = installation, command, arguments
        self.name, self.log_path = name, log_path
        self.is_reserved = False
        """True while a fault targets the process; nothing else may signal or restart it."""
        log_path.touch()
        self.start_process()

    def start_process(self):
        self._log_offset = self.log_path.stat().st_size
        self._is_ready = False
        self.child = self._installation.spawn_process(*self._arguments, command=self._command)

    def send_signal(self, signal_number):
        """Signal the process group, because Dramatiq's command runs the actors in a subprocess."""
        os.killpg(self.child.process.pid, signal_number)

    @property
    def is_ready(self):
        if not self._is_ready:
            with self.log_path.open("rb") as log_file:
                log_file.seek(self._log_offset)
                self._is_ready = bool(READY_LOG_PATTERN.search(log_file.read()))
        return self._is_ready

    def restart_failed_startup(self):
        """Restart after a failed startup, as when the database is down. Any later exit fails."""
        if self.is_reserved or self.child.is_running:
            return
        if self.is_ready:
            last_lines = self.log_path.read_text().splitlines()[-5:]
            raise CheckFailure(f"`{self._arguments[0]}` exited unexpectedly: {last_lines}")
        self.child.kill()
        self.start_process()


class SystemUnderTest:
    def __init__(self, datastores, directory, proxy):
        self.postgres, self.redis, self.proxy = datastores.postgres, datastores.redis, proxy
        self.ports = [find_free_port(), find_free_port()]
        self.servers, self.workers = [], []
        self._datastores, self.directory = datastores, directory
        self._settings = {
            "APP_DATA_ENCRYPTION_KEY": base64.b64encode(os.urandom(32)).decode(),
            "PYTHONDONTWRITEBYTECODE": "",  # cache bytecode for restarts, as when installed
        }

    async def start_processes(self):
        await self.run_command("migrate")
        self.servers = [
            self._start_managed_process(name, "serve", "--port", str(port))
            for name, port in zip(SERVER_NAMES, self.ports, strict=True)
        ]
        self.workers = [
            self._start_managed_process(WORKER_NAMES[0], "worker"),
            self._start_managed_process(
                WORKER_NAMES[1], *DRAMATIQ_ARGUMENTS, command=DRAMATIQ_COMMAND
            ),
        ]
        self.api_key = (
            await self.run_command("keys", "create", "chaos", "--scope", "admin")
        ).strip()
        await self._wait_until_ready(self.processes)

    def stop_processes(self, processes):
        """Kill `processes`; they stay down until `restart_processes`."""
        for process in processes:
            process.is_reserved = True
            process.child.kill()

    async def restart_processes(self, processes):
        for process in processes:
            process.start_process()
            process.is_reserved = False
        await self._wait_until_ready(processes)

    async def _wait_until_ready(self, processes):
        async for _ in retry_until_timeout(
            "the servers and workers to start", max_interval_seconds=0.1
        ):
            if all(process.is_ready for process in processes):
                break

    @property
    def processes(self):
        return self.servers + self.workers

    def _start_managed_process(self, name, *arguments, command=BASE_COMMAND):
        directory = self.directory / name
        proxy_url = self.postgres.build_url().replace(
            quote(str(self.postgres.socket_dir)), quote(str(directory))
        )
        settings = self._settings | {"DATABASE_URL": proxy_url}
        installation = Installation(self._datastores, directory, settings)
        return ManagedProcess(
            name, installation, directory / f"{arguments[0]}.log", command, arguments
        )

    async def run_command(self, *arguments):
        installation = Installation(self._datastores, self.directory, self._settings)
        return await asyncio.to_thread(installation.run_command, *arguments)

    async def supervise_processes(self):
        while True:
            for process in self.processes:
                process.restart_failed_startup()
            await asyncio.sleep(0.2)

    @asynccontextmanager
    async def open_connection(self, database_name=DATABASE):
        """Open a direct database connection, which bypasses the proxy's faults."""
        connection = await asyncpg.connect(
            self.postgres.build_url(database_name),
            command_timeout=60,
            server_settings={"default_transaction_read_only": "off"},
        )
        try:
            yield connection
        finally:
            connection.terminate()

    async def execute_sql(self, statement, database_name=DATABASE):
        async with self.open_connection(database_name) as connection:
            await connection.execute(statement)

    def read_logged_errors(self):
        logs = (process.log_path.read_text() for process in self.processes)
        return [line for log in logs for line in ERROR_LOG_PATTERN.findall(log)]


@asynccontextmanager
async def run_system(rng):
    async with AsyncExitStack() as stack:
        datastores = stack.enter_context(run_private_servers())
        directory = stack.enter_context(create_temporary_directory())
        proxy = DatabaseProxy(datastores.postgres.socket_dir / SOCKET_NAME, rng)
        for name in SERVER_NAMES + WORKER_NAMES:
            (directory / name).mkdir()
            stack.callback((await proxy.start_server(directory / name / SOCKET_NAME, name)).close)
        system = SystemUnderTest(datastores, directory, proxy)
        stack.callback(lambda: system.stop_processes(system.processes))
        await system.start_processes()
        yield system
