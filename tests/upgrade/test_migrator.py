"""The migrator, against real locks."""

import asyncio
import hashlib
from contextlib import asynccontextmanager

import asyncpg
import pytest

from ledgerhook.processor.base.errors import SetupError
from ledgerhook.processor.infrastructure.db.migrations import MIGRATIONS, apply_migrations
from ledgerhook.processor.startup import open_services
from tests.harness import build_settings
from tests.upgrade.installation import poll_until
from tests.upgrade.recording import restore_dump

RELEASED_CHECKSUMS = {
    "001_base": "2754ad743f557f58f728109fe47f13668f2b45b8f4782c82c632d8dd4125a1a5",
    "002_ledger": "3158fb4ffa767bc4b49cf0b889b2746e4fc74ead334d49e26f215f735101fa28",
    "003_orders": "9939a7f153a22e6abdb0417dd2a1dec3c04720f3dd225314e89bf89b4cbe9c6b",
    "004_payments": "71e45958f05d9b7eb93613eb5570bca13f2071dba8898d89d3d93a8c69d5235e",
    "005_recurring": "43631e3ba2e84b5d41692bc9dc301df81bf06c255dd8fe00ce53959b24c3ce1a",
    "006_wallets": "f032332ad92501d655aa2926b4b88867254fb93dc13a17089ac0ad7aae783fed",
    "007_cases": "3ca403d8b864d6f71c3be7f451ffcfd68fcb052ec387f4611eb96466a742554c",
    "008_returns": "a0b20e273e50388625db57e4851e8aadf42c9a0b51861f2ba1a8ed1cef690e80",
    "009_outbox": "ff59d59dad575617c94756cf226a5a8e634ebfa8f0d9897401907e2a7199b034",
    "010_commerce": "1da27e1d9948167f4598cb2d1363e53f2b67d068460fb4fefc8b212b305060ba",
    "011_buying": "bc35c3dcbf4a94319f706a870e68d68e17bf340e38000611ef2a60053fa7f924",
    "012_funds": "caba4eaeb2e186a4efce04184bf15b408e7a24017c7729e82d84dd7a5754a6e0",
    "013_operations": "7631b0fc6926699d3486370c112b94e2ae1023a418877c65c2b1c54746782914",
    "014_console": "be215d803f355fa17c14b3fa288d5b220fd4ffa21469bacee56a6cff045ddd7e",
}
ADD_COLUMN = "ALTER TABLE samples ADD COLUMN note text"
CREATE_INDEX = "-- A comment.\nCREATE INDEX CONCURRENTLY IF NOT EXISTS by_value ON samples (value);"
INSERT_SAMPLE = "INSERT INTO samples VALUES (1)"
INDEX_VALIDITY_QUERY = "SELECT indisvalid FROM pg_index WHERE indrelid = 'samples'::regclass"
BLOCKED_PIDS_QUERY = """
SELECT pid FROM pg_stat_activity
WHERE datname = current_database() AND wait_event_type = 'Lock' AND query LIKE '%' || $1 || '%'
"""


class MigrationHarness:
    """A database that the release migrated, with one more table, and additional migration files."""

    def __init__(self, installation, redis_url, directory):
        self.database_url, self.fetch_column = installation.database_url, installation.fetch_column
        self.redis_url, self.directory = redis_url, directory
        self.migrations = dict(MIGRATIONS)

    def write_migration(self, name, script):
        self.migrations[name] = self.directory / f"{name}.sql"
        self.migrations[name].write_bytes(script.encode())

    async def run_migrations(self, mode="test", **options):
        async with open_services(
            build_settings(self.database_url, self.redis_url, mode)
        ) as services:
            applied = await apply_migrations(services.db, self.migrations, **options)
        return [name for name in applied if name not in MIGRATIONS]

    @asynccontextmanager
    async def hold_transaction(self, statement):
        connection = await asyncpg.connect(self.database_url)
        try:
            await connection.execute(f"BEGIN; {statement}")
            yield connection
        finally:
            await connection.close()

    async def wait_for_blocked_statement(self, text):
        (pid,) = await poll_until(lambda: self.fetch_column(BLOCKED_PIDS_QUERY, text), 30)
        return pid

    async def set_database_default(self, assignment):
        (name,) = await self.fetch_column("SELECT current_database()")
        await self.fetch_column(f"ALTER DATABASE {name} SET {assignment}")


@pytest.fixture
async def harness(installation, servers, tmp_path):
    await restore_dump(installation.database_url)
    await installation.fetch_rows("CREATE TABLE samples (value int)")
    return MigrationHarness(installation, servers.redis_url, tmp_path)


def test_released_migration_files_are_unchanged():
    checksums = {
        name: hashlib.sha256(MIGRATIONS[name].read_bytes().replace(b"\r\n", b"\n")).hexdigest()
        for name in RELEASED_CHECKSUMS
    }
    assert checksums == RELEASED_CHECKSUMS


@pytest.mark.parametrize("name", ["007_cases", "900_column"])
async def test_an_edited_migration_is_rejected_before_anything_is_applied(harness, name):
    if name not in MIGRATIONS:
        harness.write_migration(name, ADD_COLUMN)
        await harness.run_migrations()
    harness.write_migration(name, harness.migrations[name].read_text() + "\n-- An edit.")
    harness.write_migration("901_row", INSERT_SAMPLE)
    with pytest.raises(SetupError, match=f"migration {name} was edited"):
        await harness.run_migrations()
    assert await harness.fetch_column("SELECT value FROM samples") == []


async def test_crlf_line_endings_are_not_an_edit(harness):
    for name, path in MIGRATIONS.items():
        harness.write_migration(name, path.read_text().replace("\n", "\r\n"))
    harness.write_migration("900_column", ADD_COLUMN)
    assert await harness.run_migrations() == ["900_column"]


async def test_a_failed_migration_leaves_nothing_and_can_be_corrected(harness):
    harness.write_migration("900_row", f"{INSERT_SAMPLE}; SELECT 1 / 0")
    with pytest.raises(SetupError, match="migration 900_row failed: division by zero"):
        await harness.run_migrations()
    harness.write_migration("900_row", INSERT_SAMPLE)
    assert await harness.run_migrations() == ["900_row"]
    assert await harness.fetch_column("SELECT value FROM samples") == [1]


async def test_the_wrong_mode_is_rejected_before_anything_is_applied(harness):
    harness.write_migration("900_row", INSERT_SAMPLE)
    with pytest.raises(SetupError, match="this is a test database"):
        await harness.run_migrations(mode="live")
    assert await harness.fetch_column("SELECT value FROM samples") == []


async def test_writes_continue_while_a_migration_waits_for_a_backup(harness):
    harness.write_migration("900_column", ADD_COLUMN)
    async with harness.hold_transaction("LOCK samples IN ACCESS SHARE MODE"):
        migration = asyncio.create_task(harness.run_migrations())
        await harness.wait_for_blocked_statement("ALTER TABLE")
        await asyncio.wait_for(harness.fetch_column(INSERT_SAMPLE), 4)
        assert not migration.done()
    assert await migration == ["900_column"]


async def test_a_migration_that_never_gets_its_lock_fails_with_its_name(harness):
    harness.write_migration("900_column", ADD_COLUMN)
    async with harness.hold_transaction("LOCK samples IN ACCESS SHARE MODE"), asyncio.timeout(30):
        with pytest.raises(SetupError, match="migration 900_column did not get its locks in 1 s"):
            await harness.run_migrations(retry_timeout_seconds=1)


async def test_keeping_checksums_does_not_wait_for_a_backup(harness):
    harness.write_migration("900_row", INSERT_SAMPLE)
    backup_lock = "LOCK schema_migrations IN ACCESS SHARE MODE"
    async with harness.hold_transaction(backup_lock), asyncio.timeout(20):
        assert await harness.run_migrations() == ["900_row"]


async def test_an_index_build_blocks_no_write_and_no_concurrent_run(harness):
    harness.write_migration("900_index", CREATE_INDEX)
    async with harness.hold_transaction(INSERT_SAMPLE):
        first_run = asyncio.create_task(harness.run_migrations())
        await harness.wait_for_blocked_statement("CREATE INDEX")
        second_run = asyncio.create_task(harness.run_migrations())
        await asyncio.wait_for(harness.fetch_column(INSERT_SAMPLE), 4)
        finished, _ = await asyncio.wait([first_run, second_run], timeout=1.5)
        assert not finished
    assert await asyncio.wait_for(asyncio.gather(first_run, second_run), 30) == [["900_index"], []]
    assert await harness.fetch_column(INDEX_VALIDITY_QUERY) == [True]


async def test_an_interrupted_index_build_is_repeated(harness):
    harness.write_migration("900_index", CREATE_INDEX)
    async with harness.hold_transaction(INSERT_SAMPLE):
        migration = asyncio.create_task(harness.run_migrations())
        pid = await harness.wait_for_blocked_statement("CREATE INDEX")
        await harness.fetch_column("SELECT pg_cancel_backend($1)", pid)
        with pytest.raises(SetupError, match="migration 900_index failed"):
            await migration
    assert await harness.fetch_column(INDEX_VALIDITY_QUERY) == [False]
    assert await harness.run_migrations() == ["900_index"]
    assert await harness.fetch_column(INDEX_VALIDITY_QUERY) == [True]


async def test_the_timeouts_of_the_database_cancel_no_migration(harness):
    harness.write_migration("900_slow", "SELECT pg_sleep(1.5)")
    harness.write_migration("901_index", CREATE_INDEX)
    async with harness.hold_transaction(INSERT_SAMPLE):
        await harness.set_database_default("statement_timeout = '1s'")
        await harness.set_database_default("idle_in_transaction_session_timeout = '1s'")
        migration = asyncio.create_task(harness.run_migrations())
        await asyncio.wait([migration], timeout=1.5)
        assert not migration.done()
        await harness.wait_for_blocked_statement("CREATE INDEX")
        await asyncio.wait([migration], timeout=1.5)
    assert await migration == ["900_slow", "901_index"]


async def test_a_schema_with_a_migration_of_a_later_version_is_accepted(harness):
    await harness.run_migrations()
    await harness.fetch_column("INSERT INTO schema_migrations (name) VALUES ('900_unknown')")
    assert await harness.run_migrations() == []
