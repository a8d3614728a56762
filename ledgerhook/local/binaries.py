"""Lookup of the PostgreSQL and Redis executables, and their installation if missing."""

import fcntl
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ledgerhook.local.errors import MissingProgramError

INSTALL_TIMEOUT_SECONDS = 900
# Directories of packages that install their executables outside `PATH`.
PACKAGE_DIRECTORIES = (
    "usr/lib/postgresql/*/bin",
    "usr/pgsql-*/bin",
    "opt/homebrew/opt/postgresql*/bin",
    "usr/local/opt/postgresql*/bin",
    "home/linuxbrew/.linuxbrew/opt/postgresql*/bin",
)


@dataclass(frozen=True)
class Program:
    display_name: str
    executables: tuple[str, ...]
    oldest_major_version: int
    apt_package: str
    brew_package: str
    conda_package: str


POSTGRES = Program("PostgreSQL", ("postgres",), 15, "postgresql", "postgresql@18", "postgresql")
REDIS = Program(
    "Redis", ("redis-server", "valkey-server"), 7, "redis-server", "redis", "redis-server"
)


def require_program(program: Program) -> Path:
    """Return the executable of `program`, installing it if no supported version is found."""
    return find_program(program) or _install_program(program)


def find_program(program: Program) -> Path | None:
    directories = [*map(Path, os.get_exec_path()), _get_conda_prefix(program) / "bin"]
    for pattern in PACKAGE_DIRECTORIES:
        directories += sorted(Path("/").glob(pattern), reverse=True)
    for directory in directories:
        for name in program.executables:
            executable = shutil.which(name, path=directory)
            if executable and _get_major_version(executable) >= program.oldest_major_version:
                # Resolve symlinks to locate siblings such as initdb, unless that changes the file
                # name: Redis selects its mode from `argv[0]`.
                resolved_path = Path(executable).resolve()
                return resolved_path if resolved_path.name == name else Path(executable).absolute()
    return None


def _get_major_version(executable: str) -> int:
    result = subprocess.run([executable, "--version"], capture_output=True, text=True, timeout=30)
    version = re.search(r"\d+", result.stdout)
    return int(version[0]) if version else 0


def _get_conda_prefix(program: Program) -> Path:
    # Under root, PostgreSQL runs as another user, which cannot access root's home directory.
    cache_directory = Path("/var/cache") if os.geteuid() == 0 else Path.home() / ".cache"
    return cache_directory / "ledgerhook" / program.conda_package


def _install_program(program: Program) -> Path:
    # Parallel test workers call this concurrently, and package managers cannot run in parallel.
    with Path(__file__).open() as lock_file:
        fcntl.flock(lock_file, fcntl.LOCK_EX)
        for commands in _list_install_commands(program):
            if find_program(program):
                break
            _run_commands(commands)
    if executable := find_program(program):
        return executable
    raise MissingProgramError(
        f"{program.display_name} {program.oldest_major_version} or newer is needed and could not "
        f"be installed; run `{_format_install_command(program)}` and try again"
    )


def _list_install_commands(program: Program) -> Iterator[list[list[str]]]:
    """Yield each installer's commands, with apt last: it needs root and registers a service."""
    if shutil.which("brew"):
        yield [["brew", "install", program.brew_package]]
    if conda := next(filter(shutil.which, ("micromamba", "mamba", "conda")), None):
        yield [_build_conda_command(conda, program)]
    if shutil.which("apt-get") and (os.geteuid() == 0 or shutil.which("sudo")):
        sudo = [] if os.geteuid() == 0 else ["sudo", "--non-interactive"]
        apt = [*sudo, "env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq"]
        yield [[*apt, "update"], [*apt, "install", "--no-install-recommends", program.apt_package]]


def _build_conda_command(conda: str, program: Program) -> list[str]:
    channel = ["--override-channels", "--channel", "conda-forge"]
    package = f"{program.conda_package}>={program.oldest_major_version}"
    return [conda, "create", "-qy", "--prefix", str(_get_conda_prefix(program)), *channel, package]


def _run_commands(commands: list[list[str]]) -> None:
    for command in commands:
        print(f"Running {shlex.join(command)}", file=sys.stderr)
        try:
            subprocess.run(
                command,
                stdin=subprocess.DEVNULL,
                stdout=sys.__stderr__,
                timeout=INSTALL_TIMEOUT_SECONDS,
            )
        except subprocess.TimeoutExpired:
            return


def _format_install_command(program: Program) -> str:
    if sys.platform == "darwin":
        return f"brew install {program.brew_package}"
    if shutil.which("apt-get"):
        return f"sudo apt-get install {program.apt_package}"
    return shlex.join(_build_conda_command("micromamba", program))
