import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

from ledgerhook.local.dev import run_local_installation
from tests.programs import find_program_or_skip

REPOSITORY_ROOT = Path(__file__).parents[2]
CODE_BLOCKS = [
    block
    for name in ("integrating", "bulk-refunds")
    for block in re.findall(
        r"```(\w+)\n(.*?)```", (REPOSITORY_ROOT / f"docs/{name}.md").read_text(), re.S
    )
]


def test_guide_commands_print_documented_output(tmp_path):
    find_program_or_skip("curl"), find_program_or_skip("jq")
    python = shlex.quote(sys.executable)
    script = [f'set -euo pipefail; ledgerhook() {{ {python} -m ledgerhook "$@"; }}']
    script += [
        code if language == "sh" else f"{python} -c {shlex.quote(code)}"
        for language, code in CODE_BLOCKS
    ]
    expected_lines = [
        line for _, code in CODE_BLOCKS for line in re.findall(r"^# (.*)", code, re.M)
    ]
    environment = os.environ | {"PYTHONPATH": str(REPOSITORY_ROOT), "no_proxy": "127.0.0.1"}

    with run_local_installation(tmp_path / ".ledgerhook", 0, environment):
        options = {"cwd": tmp_path, "env": environment, "text": True, "timeout": 120}
        output = subprocess.check_output(["bash", "-c", "\n".join(script)], **options)

    assert output.splitlines() == expected_lines
    assert {"paid", "fulfilled", "refunded"} <= set(expected_lines)
    assert len((tmp_path / "results.csv").read_text().splitlines()) == 5
