"""Child processes and temporary directories that are cleaned up however this process exits."""

import os
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self

STOP_TIMEOUT_SECONDS = 60


class _CleanupWatchdog:
    """Runs a shell script if this process exits before calling `cancel`.

    The shell reads a pipe that only this process holds open, so SIGKILL triggers it too.
    """

    def __init__(self, script: str, *arguments: str) -> None:
        self._shell = subprocess.Popen(
            ["/bin/sh", "-c", f"read _; {script}", "sh", *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    @property
    def is_active(self) -> bool:
        return self._shell.returncode is None

    def cancel(self) -> None:
        self._shell.kill()
        self._shell.communicate()


class ChildProcess:
    """A child process, stopped on exit from the `with` block. `options` are passed to `Popen`.

    It runs in its own session, so Ctrl-C reaches only this process, which then stops its children
    in order.
    """

    def __init__(
        self,
        command: Sequence[str | Path],
        *,
        stop_signal: signal.Signals = signal.SIGTERM,
        kill_signal: signal.Signals = signal.SIGKILL,
        **options: Any,
    ) -> None:
        self._stop_signal = stop_signal
        self._kill_signal = kill_signal
        self.process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, start_new_session=True, **options
        )
        kill_script = f"kill -s {kill_signal.name.removeprefix('SIG')} -- -{self.process.pid}"
        self._watchdog = _CleanupWatchdog(kill_script)

    @property
    def is_running(self) -> bool:
        return self.process.poll() is None

    def stop(self) -> None:
        """Send `stop_signal`, wait up to `STOP_TIMEOUT_SECONDS`, then kill the process group."""
        self.process.send_signal(self._stop_signal)
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(STOP_TIMEOUT_SECONDS)
        self.kill()

    def kill(self) -> None:
        """Send `kill_signal` to the process group, without a graceful shutdown."""
        if self._watchdog.is_active:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.process.pid, self._kill_signal)
            self.process.wait(STOP_TIMEOUT_SECONDS)
            self._watchdog.cancel()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()


@contextmanager
def create_temporary_directory(parent: Path | None = None) -> Iterator[Path]:
    """Create a temporary directory that only the current user can access."""
    path = tempfile.mkdtemp(prefix="ledgerhook-", dir=parent)
    # The delay lets terminating children finish writing to the directory.
    watchdog = _CleanupWatchdog('sleep 2; rm -rf -- "$1"', path)
    try:
        yield Path(path)
    finally:
        shutil.rmtree(path)
        watchdog.cancel()
