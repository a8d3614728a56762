"""The base class of the private servers: start, readiness check, stop and kill."""

import time
from abc import ABC, abstractmethod
from pathlib import Path
from typing import BinaryIO

from ledgerhook.local.child_processes import ChildProcess
from ledgerhook.local.errors import LocalServerError

START_TIMEOUT_SECONDS = 120


class Server(ABC):
    def __init__(self, display_name: str, log_path: Path) -> None:
        self.display_name = display_name
        self.log_path = log_path
        self._child: ChildProcess | None = None

    @property
    def pid(self) -> int:
        if self._child is None:
            raise LocalServerError(f"{self.display_name} is not running")
        return self._child.process.pid

    def start(self) -> None:
        """Start the server unless it is running, and wait until it is ready."""
        if self._child and self._child.is_running:
            return
        self.kill()
        with self.log_path.open("ab") as log:
            self._child = self._spawn_process(log)
        deadline = time.monotonic() + START_TIMEOUT_SECONDS
        while not self._is_ready():
            if not self._child.is_running or time.monotonic() > deadline:
                self.kill()
                raise self._build_start_error()
            time.sleep(0.02)

    def stop(self) -> None:
        if self._child:
            self._child.stop()
            self._child = None

    def kill(self) -> None:
        """Simulate a crash: connections drop and nothing is flushed."""
        if self._child:
            self._child.kill()
            self._child = None

    def _build_start_error(self) -> LocalServerError:
        last_lines = self.log_path.read_text(errors="replace").strip().splitlines()[-3:]
        return LocalServerError(f"{self.display_name} did not start: {' | '.join(last_lines)}")

    @abstractmethod
    def _spawn_process(self, log: BinaryIO) -> ChildProcess: ...

    @abstractmethod
    def _is_ready(self) -> bool: ...
