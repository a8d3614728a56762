"""The mutation catalog matches the current source and tests, so `make guards` can apply it."""

import re

import asyncpg

from proof.mutations.catalog import ALL_MUTATIONS
from proof.mutations.mutation import REPOSITORY_ROOT, AddMigration, OutdatedEditError


def is_test_defined(test_id):
    path, name = re.match(r"(.+)::(\w+)", test_id).groups()
    return (REPOSITORY_ROOT / path).exists() and f"def {name}(" in (
        REPOSITORY_ROOT / path
    ).read_text()


def test_each_mutation_has_a_unique_name_and_an_existing_test():
    assert len({mutation.name for mutation in ALL_MUTATIONS}) == len(ALL_MUTATIONS)
    assert [
        mutation.test_id for mutation in ALL_MUTATIONS if not is_test_defined(mutation.test_id)
    ] == []


def test_each_test_that_the_guarantees_cite_exists():
    citations = re.findall(
        r"`(test_\w+)(?:\[(\w+)\])?`", (REPOSITORY_ROOT / "docs/guarantees.md").read_text()
    )
    source = "".join(path.read_text() for path in (REPOSITORY_ROOT / "tests").rglob("test_*.py"))
    assert len(citations) > 39
    assert [name for name, _ in citations if f"def {name}(" not in source] == []
    assert [case for _, case in citations if case and f'"{case}"' not in source] == []


async def test_each_edit_still_applies(harness):
    edits = [(mutation, edit) for mutation in ALL_MUTATIONS for edit in mutation.edits]
    errors = []
    async with harness.db.acquire_connection() as conn:
        for mutation, edit in edits:
            try:
                file, text = edit.render_file(REPOSITORY_ROOT)
                if file.suffix == ".py":
                    compile(text, file, "exec")
                elif isinstance(edit, AddMigration):
                    await conn.execute(f"BEGIN; {text}; ROLLBACK")
            except (OutdatedEditError, SyntaxError, asyncpg.PostgresError) as error:
                errors.append(f"{mutation.name}: {error}")
                await conn.execute("ROLLBACK")
    assert not errors, "\n".join(["Update these edits in proof/mutations/catalog/:", *errors])
