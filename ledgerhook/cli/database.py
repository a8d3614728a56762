"""Commands that work on the database itself: `migrate` and `verify`."""

import sys
from datetime import UTC, datetime

import uvloop

from ledgerhook.processor.base.logs import configure_logs
from ledgerhook.processor.base.settings import read_settings
from ledgerhook.processor.infrastructure.db import migrations
from ledgerhook.processor.infrastructure.services import Services
from ledgerhook.processor.operations.maintenance import verify as verification
from ledgerhook.processor.operations.maintenance.verify_runs import record_verify_run
from ledgerhook.processor.startup import open_services, run_with_services


def migrate_database() -> None:
    """Apply pending migrations. Safe to run concurrently."""

    async def apply_migrations() -> list[str]:
        settings = read_settings()
        configure_logs(settings.log_level)
        async with open_services(settings) as services:
            return await migrations.apply_migrations(services.db)

    migration_names = uvloop.run(apply_migrations())
    print(
        f"Applied {', '.join(migration_names)}." if migration_names else "The schema is up to date."
    )


def verify_invariants(*, read_only: bool = False) -> None:
    """Recompute every invariant from the rows. Exits with 1 if any check fails.

    Args:
        read_only: Neither record the run nor open or close cases; for a replica.
    """

    async def run_checks(services: Services) -> bool:
        started_at = datetime.now(UTC)
        failures = await verification.run_checks(services.db)
        for failure in failures:
            print(f"BROKEN {failure.check}")
            for example in failure.examples:
                print("  " + " ".join(f"{name}={value}" for name, value in example.items()))
        if not read_only:
            await record_verify_run(services.db, "full", started_at, failures)
        return not failures

    if not run_with_services(run_checks):
        sys.exit(1)
    print(f"All {len(verification.load_checks())} checks hold.")
