"""A complete test-mode installation: private servers, and `serve` and `worker` processes."""

import base64
import os
import shlex
import socket
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

import uvloop

from ledgerhook.local.child_processes import ChildProcess
from ledgerhook.local.errors import LocalServerError
from ledgerhook.local.instances import PrivateServers, run_private_servers
from ledgerhook.local.server import START_TIMEOUT_SECONDS
from ledgerhook.processor.base.errors import NotFoundError, UnauthenticatedError
from ledgerhook.processor.base.settings import Settings
from ledgerhook.processor.infrastructure.access.keys import Authenticator, create_key, revoke_key
from ledgerhook.processor.infrastructure.api.partial_updates import Patch
from ledgerhook.processor.infrastructure.db.migrations import apply_migrations
from ledgerhook.processor.infrastructure.db.unit_of_work import UnitOfWork
from ledgerhook.processor.providers.registry import Provider
from ledgerhook.processor.providers.routes import ProviderRequest, configure_provider
from ledgerhook.processor.startup import open_services
from ledgerhook.secret_files import FILE_SUFFIX

COMMAND = (sys.executable, "-m", "ledgerhook")
HOST = "127.0.0.1"
ENV_FILE = "env"
_KEY_NAME = "dev"
_ENCRYPTION_KEY_VARIABLE, _API_KEY_VARIABLE = "APP_DATA_ENCRYPTION_KEY", "LEDGERHOOK_API_KEY"


@dataclass(frozen=True)
class LocalInstallation:
    url: str
    api_key: str
    environment: dict[str, str]
    """The environment variables that point a `ledgerhook` command at this installation."""
    processes: dict[str, ChildProcess]

    def require_running_processes(self) -> None:
        for name, child in self.processes.items():
            if not child.is_running:
                raise LocalServerError(f"`ledgerhook {name}` has stopped; see its output above")

    def monitor_processes(self) -> NoReturn:
        while True:
            self.require_running_processes()
            time.sleep(0.5)


@contextmanager
def run_local_installation(
    directory: Path | None, port: int, base_environment: Mapping[str, str]
) -> Iterator[LocalInstallation]:
    """Run an installation whose data and keys persist in `directory`, or are temporary if None."""
    with ExitStack() as stack:
        servers = stack.enter_context(run_private_servers(directory, durable=directory is not None))
        port = _find_free_port(port)
        variables = _prepare_variables(servers, port, directory)
        file_variables = {name + FILE_SUFFIX: "" for name in variables}  # empty means unset
        environment = {**base_environment, **file_variables, **variables}
        processes = {
            arguments[0]: stack.enter_context(ChildProcess([*COMMAND, *arguments], env=environment))
            for arguments in (["worker"], ["serve", "--host", HOST, "--port", str(port)])
        }
        installation = LocalInstallation(
            variables["LEDGERHOOK_URL"], variables[_API_KEY_VARIABLE], environment, processes
        )
        _wait_until_listening(installation, port)
        yield installation


def _prepare_variables(
    servers: PrivateServers, port: int, directory: Path | None
) -> dict[str, str]:
    saved_variables = _read_env_file(directory)
    variables = {
        "DATABASE_URL": servers.database_url,
        "REDIS_URL": servers.redis_url,
        _ENCRYPTION_KEY_VARIABLE: saved_variables.get(_ENCRYPTION_KEY_VARIABLE)
        or base64.b64encode(os.urandom(32)).decode(),
        "LEDGERHOOK_MODE": "test",
        "LEDGERHOOK_URL": f"http://{HOST}:{port}",
        _API_KEY_VARIABLE: saved_variables.get(_API_KEY_VARIABLE, ""),
    }
    _write_env_file(directory, variables)  # persist the key before it encrypts anything
    settings = Settings.model_validate(
        {name: variables[name] for name in ("DATABASE_URL", "REDIS_URL", _ENCRYPTION_KEY_VARIABLE)}
        | {"mode": "test"}
    )
    variables[_API_KEY_VARIABLE] = uvloop.run(
        _prepare_database(settings, variables[_API_KEY_VARIABLE])
    )
    _write_env_file(directory, variables)
    return variables


async def _prepare_database(settings: Settings, api_key: str) -> str:
    """Apply migrations, add the sandbox provider, and return a valid API key."""
    async with open_services(settings) as services:
        await apply_migrations(services.db)
        await services.db.commit_command(_add_sandbox)
        try:
            await Authenticator(services.db)(api_key)
        except UnauthenticatedError:
            await services.db.commit_command(_revoke_lost_key)
            _, api_key = await services.db.commit_command(
                lambda uow: create_key(uow, _KEY_NAME, ["admin"])
            )
    return api_key


def _add_sandbox(uow: UnitOfWork) -> None:
    if uow.get(Provider, "sandbox") is None:
        configure_provider(
            uow, "sandbox", Patch[ProviderRequest].model_validate({"kind": "sandbox"})
        )


def _revoke_lost_key(uow: UnitOfWork) -> None:
    with suppress(NotFoundError):
        revoke_key(uow, _KEY_NAME)


def _read_env_file(directory: Path | None) -> dict[str, str]:
    if directory is None or not (directory / ENV_FILE).exists():
        return {}
    tokens = shlex.split((directory / ENV_FILE).read_text(), comments=True)
    return dict(token.split("=", 1) for token in tokens if "=" in token)


def _write_env_file(directory: Path | None, variables: dict[str, str]) -> None:
    """Write `variables` to a file that a shell can source and only the current user can read."""
    if directory is not None:
        temporary_path = directory / f"{ENV_FILE}.new"
        temporary_path.touch(mode=0o600)
        temporary_path.write_text(
            "".join(f"export {name}={shlex.quote(value)}\n" for name, value in variables.items())
        )
        temporary_path.replace(directory / ENV_FILE)


def _find_free_port(port: int) -> int:
    """Return `port` if it is free, or any free port for 0.

    Binding first ensures that a later connection does not reach an unrelated server.
    """
    try:
        with socket.create_server((HOST, port)) as probe:
            return int(probe.getsockname()[1])
    except OSError as error:
        reason = os.strerror(error.errno or 0)
        raise LocalServerError(f"cannot use port {port}: {reason}; choose with --port") from None


def _wait_until_listening(installation: LocalInstallation, port: int) -> None:
    deadline = time.monotonic() + START_TIMEOUT_SECONDS
    while time.monotonic() < deadline:
        installation.require_running_processes()
        with suppress(ConnectionError), socket.create_connection((HOST, port)):
            return
        time.sleep(0.05)
    raise LocalServerError("`ledgerhook serve` did not start")
