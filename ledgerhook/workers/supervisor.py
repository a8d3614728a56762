"""A process supervisor: restarts children that exit, and stops all of them on shutdown."""

import multiprocessing
import signal
import time
from collections.abc import Callable
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess

from ledgerhook.processor.base.logs import log

_RESTART_DELAY_SECONDS = 1
_STOP_TIMEOUT_SECONDS = 29


def supervise_processes(
    target: Callable[[], None], process_count: int, on_stop: Callable[[], object]
) -> None:
    """Run the picklable `target` in `process_count` children, until SIGTERM or SIGINT.

    Return once every child has exited.
    """
    is_stopping = False

    def request_stop(*_signal: object) -> None:
        nonlocal is_stopping
        is_stopping = True

    def start_child() -> BaseProcess:
        process = multiprocessing.get_context("spawn").Process(target=target)
        process.start()
        return process

    for signal_number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(signal_number, request_stop)
    children = [start_child() for _ in range(process_count)]
    while not is_stopping:
        wait([child.sentinel for child in children], timeout=0.5)
        for index, child in enumerate(children):
            if child.exitcode is not None and not is_stopping:
                log.error("process_died", pid=child.pid, exit_code=child.exitcode)
                time.sleep(_RESTART_DELAY_SECONDS)
                children[index] = start_child()
    on_stop()
    for child in children:
        child.terminate()
    deadline = time.monotonic() + _STOP_TIMEOUT_SECONDS
    for child in children:
        child.join(max(0, deadline - time.monotonic()))
        if child.is_alive():
            log.error("process_killed", pid=child.pid)
            child.kill()
            child.join()
