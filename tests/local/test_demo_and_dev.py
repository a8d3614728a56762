"""`ledgerhook demo` and `ledgerhook dev`, as a new user runs them."""

import json
import re
import signal
import subprocess
from contextlib import contextmanager
from typing import get_args

from ledgerhook.local.child_processes import ChildProcess
from ledgerhook.processor.money_movement.records.payments import Classification
from tests.programs import find_program_or_skip
from tests.support import CLI_COMMAND


def test_demo_shows_every_payment_classification_and_verifies_ledger():
    result = subprocess.run([*CLI_COMMAND, "demo"], capture_output=True, text=True, timeout=180)
    assert (result.returncode, result.stderr) == (0, "")
    for expected_text in (*get_args(Classification), "succeeded", "case resolved", "checks hold"):
        assert expected_text in result.stdout


@contextmanager
def run_dev_server(directory):
    """Run `ledgerhook dev` in `directory` and yield the example commands that it prints."""
    command = [*CLI_COMMAND, "dev", "--port", "0", "--directory", directory]
    with ChildProcess(
        command, stdout=subprocess.PIPE, text=True, kill_signal=signal.SIGTERM
    ) as child:
        banner = ""
        while "sandbox" not in banner:
            banner += child.process.stdout.readline()
            assert child.is_running
        yield re.findall(r"^  (source .*|curl (?:.*\\\n)*.*)", banner, re.MULTILINE)
    assert child.process.returncode == 0
    child.process.stdout.close()


def run_shell_commands(*commands):
    result = subprocess.run(["bash", "-ec", "\n".join(commands)], capture_output=True, check=True)
    return json.loads(result.stdout)


def test_dev_example_commands_work_and_data_and_key_persist(tmp_path, monkeypatch):
    find_program_or_skip("curl")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    directory = tmp_path / "my shop"
    with run_dev_server(directory) as (source_command, order_command, _):
        order = run_shell_commands(source_command, order_command)
        key = run_shell_commands(source_command, 'echo \\"$LEDGERHOOK_API_KEY\\"')
    with run_dev_server(directory) as (source_command, _, payment_command):
        assert key in (directory / "env").read_text()
        payment = run_shell_commands(
            source_command, payment_command.replace("ORDER_ID", order["id"])
        )

    assert f"/sandbox/{payment['id']}" in payment["checkout_url"]
    assert (directory / "env").stat().st_mode & 0o077 == 0
