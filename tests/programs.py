"""System programs that only a few tests need."""

import os
import shutil

import pytest


def find_program_or_skip(*names):
    """Return the path of the first installed program in `names`, else skip (or fail in CI)."""
    search_path = os.pathsep.join([*os.get_exec_path(), "/usr/sbin"])
    program_path = next(
        filter(None, (shutil.which(name, path=search_path) for name in names)), None
    )
    if program_path is None:
        abort_test = pytest.fail if os.environ.get("CI") else pytest.skip
        abort_test(f"{names[0]} is not installed; scripts/install-test-programs installs it")
    return program_path
