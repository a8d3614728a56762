"""Private PostgreSQL and Redis servers, for `dev`, `demo`, the tests and the benchmark."""

import fcntl
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO
from urllib.parse import quote

import redis

from ledgerhook.local import binaries
from ledgerhook.local.child_processes import ChildProcess, create_temporary_directory
from ledgerhook.local.errors import LocalServerError
from ledgerhook.local.postgres import Postgres
from ledgerhook.local.server import Server

# A Unix socket's path is limited to about 100 bytes, of which the file name uses up to 20.
MAX_SOCKET_DIRECTORY_BYTES = 80


class Redis(Server):
    """Runs without persistence: it only carries job notifications."""

    def __init__(self, directory: Path, socket_directory: Path) -> None:
        super().__init__("Redis", directory / "redis.log")
        self._executable = binaries.require_program(binaries.REDIS)
        self._directory = directory
        self.socket_path = socket_directory / "redis.sock"
        self.url = f"unix://{quote(str(self.socket_path))}"

    def _spawn_process(self, log: BinaryIO) -> ChildProcess:
        flags = ["--port", "0", "--unixsocket", str(self.socket_path), "--save", ""]
        return ChildProcess([self._executable, *flags], stdout=log, stderr=log, cwd=self._directory)

    def _is_ready(self) -> bool:
        try:
            with redis.Redis.from_url(self.url, socket_timeout=5) as client:
                return bool(client.ping())
        except redis.RedisError:
            return False


@dataclass(frozen=True)
class PrivateServers:
    postgres: Postgres
    redis: Redis

    @property
    def database_url(self) -> str:
        return self.postgres.build_url()

    @property
    def redis_url(self) -> str:
        return self.redis.url


@contextmanager
def run_private_servers(
    directory: Path | None = None, *, durable: bool = True
) -> Iterator[PrivateServers]:
    """Run both servers, on Unix sockets that only the current user can access.

    Data persists in `directory`, or is temporary if that is None. `durable=False` disables fsync.
    Raises `LocalServerError`.
    """
    with ExitStack() as stack:
        data_directory = stack.enter_context(
            _lock_data_directory(directory) if directory else create_temporary_directory()
        )
        socket_directory = data_directory
        if len(bytes(data_directory)) > MAX_SOCKET_DIRECTORY_BYTES:
            socket_directory = stack.enter_context(create_temporary_directory(Path("/tmp")))
        servers = PrivateServers(
            Postgres(data_directory, socket_directory, durable=durable),
            Redis(data_directory, socket_directory),
        )
        for server in (servers.postgres, servers.redis):
            stack.callback(server.stop if directory else server.kill)
            server.start()
        yield servers


@contextmanager
def _lock_data_directory(directory: Path) -> Iterator[Path]:
    # Use a subdirectory, so that the permissions of `directory` stay unchanged.
    data_directory = directory.resolve() / "servers"
    try:
        data_directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        data_directory.chmod(0o700)
        lock_file = (data_directory / "lock").open("w")
    except OSError as error:
        raise LocalServerError(f"cannot keep data in {directory}: {error.strerror}") from error
    with lock_file:
        try:
            fcntl.flock(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise LocalServerError(f"{directory} is in use by another Ledgerhook") from None
        yield data_directory
