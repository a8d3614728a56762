"""A mutation is a set of edits that removes one guard: a constraint, trigger, lock or check."""

from dataclasses import dataclass
from pathlib import Path

REPOSITORY_ROOT = Path(__file__).parents[2]


class OutdatedEditError(Exception):
    """An edit no longer matches the source."""


@dataclass(frozen=True)
class Replace:
    path: str
    """Relative to `ledgerhook/`."""
    old_text: str
    new_text: str = ""

    def render_file(self, root):
        """Return the path of the edited file under `root`, and its new text."""
        file = root / "ledgerhook" / self.path
        text = file.read_text() if file.exists() else ""
        if (match_count := text.count(self.old_text)) != 1:
            raise OutdatedEditError(
                f"{self.path} contains {self.old_text!r} {match_count} times, expected once"
            )
        return file, text.replace(self.old_text, self.new_text)


@dataclass(frozen=True)
class AddMigration:
    """Adds a migration that runs after all others."""

    sql: str

    def render_file(self, root):
        return root / "ledgerhook/sql/migrations/999_mutation.sql", self.sql


class Mutation:
    def __init__(self, name, test_id, *edits):
        self.name, self.test_id, self.edits = name, f"tests/{test_id}", edits

    def apply_edits(self, root):
        for edit in self.edits:
            file, text = edit.render_file(root)
            file.unlink(missing_ok=True)  # `file` is a hard link to the baseline copy
            file.write_text(text)


SHARED_LOCKS = Replace(
    "sql/queries/db.sql",
    "name, pg_try_advisory_xact_lock(",
    "name, pg_try_advisory_xact_lock_shared(",
)
"""Every batch still acquires its locks, but they are no longer exclusive."""


def disable_condition(path, condition):
    """Return an edit that replaces `if condition:` in `path` with `if False:`."""
    return Replace(path, f"if {condition}:", "if False:")


def drop_constraint(table, name, test_id, *edits):
    migration = AddMigration(f"ALTER TABLE {table} DROP CONSTRAINT {name}")
    return Mutation(name, test_id, migration, *edits)


def drop_index(name, test_id):
    return Mutation(name, test_id, AddMigration(f"DROP INDEX {name}"))


def drop_trigger(table, name, test_id):
    label = f"{table}_{name}" if name in ("only_grows", "parent_exists", "rows_stay") else name
    return Mutation(label, test_id, AddMigration(f"DROP TRIGGER {name} ON {table}"))


def get_violation_test(name):
    """Return the id of the test that attempts the constraint violation `name` in plain SQL."""
    return f"sql/test_constraints.py::test_database_rejects_constraint_violation[{name}]"


def drop_append_only_trigger(table):
    return drop_trigger(
        table,
        "only_grows",
        f"sql/test_constraints.py::test_history_tables_are_append_only[{table}]",
    )
