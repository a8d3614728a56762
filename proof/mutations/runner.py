"""Runs tests against a copy of the repository, in a child process.

This module imports no project code at the top level, so the child imports it from the copy.
"""

import multiprocessing
import os
import sys
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path

import pytest

# Each run is forked from a process that has already imported the libraries.
_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(
    [
        __name__,
        *("aiohttp.web", "aiosql", "asyncpg", "dramatiq.brokers.redis", "hypothesis", "iso4217"),
        *("jinja2", "pydantic_settings", "pytest_asyncio.plugin", "stripe", "structlog"),
    ]
)


@dataclass
class Outcome:
    pid: int = 0
    failures: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    """Errors that prevented a test from running. They do not count as catching a mutation."""


class _OutcomeRecorder:
    def __init__(self, outcome):
        self.outcome = outcome

    def pytest_runtest_logreport(self, report):
        if report.failed:
            message = getattr(report.longrepr, "reprcrash", None)
            line = (message.message if message else report.longreprtext).partition("\n")[0]
            messages = self.outcome.errors if report.when == "setup" else self.outcome.failures
            messages.append(f"{report.head_line}: {line}")
        elif report.skipped:
            self.outcome.errors.append(f"{report.head_line} was skipped")


def run_tests(root, tests, servers, timeout_seconds):
    """Run `tests` under `root`. `servers` has the PostgreSQL and Redis URLs that all runs share."""
    receiver, sender = _CONTEXT.Pipe(duplex=False)
    process = _CONTEXT.Process(target=_run_pytest, args=(root, tests, servers, sender))
    process.start()
    sender.close()
    try:
        if receiver.poll(timeout_seconds):
            return receiver.recv()
        return Outcome(process.pid, errors=[f"no result after {timeout_seconds} s"])
    except EOFError:
        return Outcome(process.pid, errors=["the test process exited without a result"])
    finally:
        process.kill()
        process.join()


def _run_pytest(root, tests, servers, sender):
    os.chdir(root)
    sys.path.insert(0, str(root))
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    # Each copy hard-links the bytecode of the baseline, so only mutated files are recompiled.
    sys.dont_write_bytecode = False
    log = root / f"pytest-{os.getpid()}.log"
    with log.open("w") as output:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(output.fileno(), stream.fileno())

    import ledgerhook
    import tests.servers as test_servers

    assert Path(ledgerhook.__file__).is_relative_to(root)
    test_servers.run_test_servers = lambda: nullcontext(servers)
    outcome = Outcome(os.getpid())
    options = ["-q", "--tb=line", "-p", "pytest_asyncio.plugin", "-p", "no:cacheprovider"]
    status = pytest.main([*options, *tests], plugins=[_OutcomeRecorder(outcome)])
    if status not in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED):
        sys.stdout.flush()
        outcome.errors.append(" ".join(log.read_text().split())[-300:])
    sender.send(outcome)
