"""docs/configuration.md lists every setting and command, with the actual defaults."""

import re

from ledgerhook.cli.main import build_app
from ledgerhook.processor.base.settings import Settings
from tests.operations.support import REPOSITORY_ROOT

DOCUMENT_LINES = (REPOSITORY_ROOT / "docs/configuration.md").read_text().splitlines()


def find_table_row(name):
    (row,) = (row for row in DOCUMENT_LINES if re.match(rf"\| [^|]*`{name}`", row))
    return row


def test_every_setting_is_listed_with_its_default():
    for name, field in Settings.model_fields.items():
        row = find_table_row(field.alias or f"LEDGERHOOK_{name.upper()}")
        if field.is_required():
            assert "| required |" in row
        elif field.default is not None:
            assert f"| `{field.default}` |" in row


def test_every_command_is_listed_with_its_subcommands():
    def list_command_names(group):
        return [name for name in group if not name.startswith("-")]

    app = build_app()
    for name in list_command_names(app):
        row = find_table_row(name)
        assert [
            subcommand
            for subcommand in list_command_names(app[name])
            if f"`{subcommand}" not in row
        ] == []
