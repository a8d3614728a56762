"""Two ways to back up and restore the database. Both need the workers to be stopped."""

import asyncio
import subprocess

from ledgerhook.local.postgres import DATABASE


async def _run_program(*command):
    await asyncio.to_thread(subprocess.run, command, check=True)


class DumpBackup:
    """`pg_dump`, restored into a new database."""

    fault_name = "database restored from a dump"

    def __init__(self, system):
        self._system, self._path = system, system.directory / "backup.dump"

    async def create_backup(self):
        await self._run_client("pg_dump", "--format", "custom", "--file", self._path)

    async def restore_backup(self):
        for statement in f"DROP DATABASE {DATABASE} WITH (FORCE)", f"CREATE DATABASE {DATABASE}":
            await self._system.execute_sql(statement, "postgres")
        await self._run_client("pg_restore", "--no-owner", "--single-transaction", self._path)

    async def _run_client(self, name, *arguments):
        postgres = self._system.postgres
        await _run_program(postgres.bin_dir / name, "--dbname", postgres.build_url(), *arguments)


class DiskSnapshotBackup:
    """A copy of the cluster's files, which keeps its system identifier, timeline and oids."""

    fault_name = "database restored from a disk snapshot"

    def __init__(self, system):
        self._postgres, self._path = system.postgres, system.directory / "snapshot"
        self._cluster_path = system.postgres.log_path.with_name("postgres")

    async def create_backup(self):
        await self._copy_while_stopped(self._cluster_path, self._path)

    async def restore_backup(self):
        await self._copy_while_stopped(self._path, self._cluster_path)

    async def _copy_while_stopped(self, source_path, target_path):
        await asyncio.to_thread(self._postgres.kill)
        await _run_program("rm", "-rf", target_path)
        await _run_program("cp", "-pR", source_path, target_path)  # `-p` keeps the files' owner
        await asyncio.to_thread(self._postgres.start)


BACKUP_TYPES = (DiskSnapshotBackup, DumpBackup)
