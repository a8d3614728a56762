"""A private PostgreSQL cluster that listens only on a Unix socket."""

import os
import pwd
import shutil
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO
from urllib.parse import quote

from ledgerhook.local import binaries
from ledgerhook.local.child_processes import ChildProcess
from ledgerhook.local.errors import LocalServerError
from ledgerhook.local.server import START_TIMEOUT_SECONDS, Server

USER = "ledgerhook"
DATABASE = "ledgerhook"
PORT = 5432  # Only names the socket file.
SETTINGS = {
    "listen_addresses": "",
    "port": str(PORT),
    "shared_buffers": "256MB",
    "max_wal_size": "4GB",
    "max_connections": "200",
    "timezone": "UTC",
}
NON_DURABLE_SETTINGS = {"fsync": "off", "full_page_writes": "off"}


class Postgres(Server):
    def __init__(self, directory: Path, socket_directory: Path, *, durable: bool) -> None:
        super().__init__("PostgreSQL", directory / "postgres.log")
        self.bin_dir = binaries.require_program(binaries.POSTGRES).parent
        self.socket_dir = socket_directory / "pg"
        self._cluster_directory = directory / "postgres"
        self._is_durable = durable

    def build_url(self, database_name: str = DATABASE) -> str:
        host = quote(str(self.socket_dir))
        return f"postgresql://{USER}@/{quote(database_name)}?host={host}&port={PORT}"

    def _spawn_process(self, log: BinaryIO) -> ChildProcess:
        with _prepare_directories(self._cluster_directory, self.socket_dir) as (
            (cluster_path, socket_dir),
            user_options,
        ):
            options = {
                "stdout": log,
                "stderr": log,
                "cwd": "/",
                "env": _build_environment(),
                **user_options,
            }
            if not (self._cluster_directory / "data").exists():
                self._create_cluster(f"{cluster_path}/new", options)
            settings = SETTINGS | {"unix_socket_directories": f'"{socket_dir}"'}
            if not self._is_durable:
                settings |= NON_DURABLE_SETTINGS
            flags = [f"--{name}={value}" for name, value in settings.items()]
            return ChildProcess(
                [self.bin_dir / "postgres", "-D", f"{cluster_path}/data", *flags],
                # SIGTERM would wait for every client. SIGQUIT is an immediate shutdown, with
                # recovery at the next start; unlike SIGKILL it also ends the backends and frees
                # shared memory.
                stop_signal=signal.SIGINT,
                kill_signal=signal.SIGQUIT,
                **options,
            )

    def _create_cluster(self, staging_path: str, options: dict[str, Any]) -> None:
        """Create the cluster in `staging_path` and rename it, so that creation is atomic."""
        shutil.rmtree(self._cluster_directory / "new", ignore_errors=True)
        initdb_flags = [f"--username={USER}", "--auth=trust", "--encoding=UTF8", "--locale=C"]
        if not self._is_durable:
            initdb_flags.append("--no-sync")
        steps: list[tuple[list[str | Path], str]] = [
            ([self.bin_dir / "initdb", "-D", staging_path, *initdb_flags], ""),
            (
                [self.bin_dir / "postgres", "--single", "-D", staging_path, "postgres"],
                f"CREATE DATABASE {DATABASE}\n",
            ),
        ]
        for command, statement in steps:
            result = subprocess.run(
                command, input=statement.encode(), timeout=START_TIMEOUT_SECONDS, **options
            )
            if result.returncode:
                raise self._build_start_error()
        (self._cluster_directory / "new").rename(self._cluster_directory / "data")

    def _is_ready(self) -> bool:
        command = [str(self.bin_dir / "pg_isready"), "--quiet", "--dbname", self.build_url()]
        return subprocess.run(command, env=_build_environment()).returncode == 0


def _build_environment() -> dict[str, str]:
    # The user's PG* variables configure a different server, and on macOS the server fails to start
    # without a valid locale.
    variables = {name: value for name, value in os.environ.items() if not name.startswith("PG")}
    return variables | {"LC_ALL": "C"}


@contextmanager
def _prepare_directories(*directories: Path) -> Iterator[tuple[list[str], dict[str, Any]]]:
    """Create `directories`, and yield the server's paths for them and its `Popen` options.

    PostgreSQL does not run as root, and the unprivileged user cannot traverse root's private
    directories. On Linux it inherits open file descriptors instead, so those stay private.
    """
    for directory in directories:
        directory.mkdir(mode=0o700, exist_ok=True)
    if os.geteuid() != 0:
        yield [str(directory) for directory in directories], {}
        return
    if sys.platform != "linux":
        raise LocalServerError("PostgreSQL does not run as root here; run this without sudo")
    try:
        account = pwd.getpwnam("postgres")
    except KeyError:
        account = pwd.getpwnam("nobody")
    descriptors = [os.open(directory, os.O_RDONLY) for directory in directories]
    try:
        for descriptor in descriptors:
            os.fchown(descriptor, account.pw_uid, account.pw_gid)
        yield (
            [f"/proc/self/fd/{descriptor}" for descriptor in descriptors],
            {
                "user": account.pw_uid,
                "group": account.pw_gid,
                "extra_groups": [],
                "pass_fds": descriptors,
            },
        )
    finally:
        for descriptor in descriptors:
            os.close(descriptor)
