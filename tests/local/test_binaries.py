import os
import shutil

import pytest

from ledgerhook.local import binaries
from ledgerhook.local.errors import MissingProgramError

WIDGET = binaries.Program("Widget", ("widgetd",), 3, "widget-deb", "widget-brew", "widget-conda")


@pytest.fixture
def program_factory(tmp_path, monkeypatch):
    """A factory of scripts on an isolated `PATH`, where no real package manager can run."""
    (tmp_path / "cp").symlink_to(shutil.which("cp"))
    monkeypatch.setenv("PATH", str(tmp_path))

    def create_program(name, script):
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
        return tmp_path / name

    return create_program


def test_installed_program_is_used_without_installing(program_factory, tmp_path):
    program_factory("brew", f": > {tmp_path}/installed")
    widget_path = program_factory("widgetd", "echo widgetd 3.1")
    assert binaries.require_program(WIDGET) == widget_path
    assert not (tmp_path / "installed").exists()


def test_version_below_minimum_is_skipped(program_factory):
    program_factory("widgetd", "echo widgetd 2.9")
    assert binaries.find_program(WIDGET) is None


def test_failed_installer_falls_back_to_next_installer(program_factory, tmp_path):
    packaged_path = program_factory("packaged", "echo widgetd 4.0")
    program_factory("brew", "exit 1")
    program_factory("micromamba", f"cp {packaged_path} {tmp_path}/widgetd")
    assert binaries.require_program(WIDGET) == tmp_path / "widgetd"


def test_error_includes_install_command_when_user_is_not_root(program_factory, monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    monkeypatch.setattr("sys.platform", "linux")
    program_factory("apt-get", "exit 100")
    with pytest.raises(MissingProgramError, match="`sudo apt-get install widget-deb`"):
        binaries.require_program(WIDGET)
