"""`ledgerhook import`."""

import sys
from collections import Counter
from functools import partial
from pathlib import Path

from rich.console import Console
from rich.progress import Progress

from ledgerhook.cli.csv_files import raise_for_errors, read_csv_file
from ledgerhook.processor.base.currencies import format_amount
from ledgerhook.processor.commerce.imports.items import Balance
from ledgerhook.processor.commerce.imports.parser import (
    ImportOptions,
    ParsedImport,
    parse_import_file,
)
from ledgerhook.processor.commerce.imports.runner import (
    ImportResult,
    ImportRunner,
    dry_run_import,
    process_import_items,
    run_import,
)
from ledgerhook.processor.infrastructure.access.audit import record_audit
from ledgerhook.processor.infrastructure.csv_input.cells import DateOrder, DecimalMark
from ledgerhook.processor.infrastructure.services import Services
from ledgerhook.processor.startup import run_with_services


def import_file(
    file: Path,
    /,
    *,
    dry_run: bool = False,
    promotional: bool = False,
    decimal: DecimalMark | None = None,
    dates: DateOrder | None = None,
    encoding: str = "utf-8-sig",
) -> None:
    """Import wallet balances, subscriptions and used trials from CSV. Idempotent.

    Args:
        file: With the column customer_id, and any of: currency and balance (or balance_minor);
            plan, ends_at and starts_at; trial_used.
        dry_run: Validate the file and list its items, but write nothing.
        promotional: The balances are credit that cannot be withdrawn.
        decimal: The decimal mark, for amounts such as 1,234.
        dates: The order of day and month, for dates such as 01/02/2027.
        encoding: The file's encoding, such as cp1252 or utf-16.
    """

    async def read_and_import(services: Services) -> tuple[ParsedImport, ImportResult]:
        # After startup, which loads the exponents that the amounts are converted with.
        options = ImportOptions(decimal, dates, promotional)
        parsed = read_csv_file(file, encoding, partial(parse_import_file, options=options))
        return parsed, await _import_items(parsed, file.name, dry_run, services)

    parsed_import, result = run_with_services(read_and_import)
    if dry_run:
        sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
        for _, item in parsed_import.items.values():
            print(item.customer_id, item.summary, sep="\t")
    new_summary = ", ".join(
        f"{count:,} {noun}{'s' * (count > 1)}" for noun, count in sorted(result.new_counts.items())
    )
    verb = "Would import" if dry_run else "Imported"
    print(f"{verb} {new_summary or 'nothing'}; {result.existing_count:,} already there.")
    totals: Counter[str] = Counter()
    for _, item in parsed_import.items.values():
        if isinstance(item, Balance):
            totals[item.currency] += item.amount_minor
    for currency, total_minor in sorted(totals.items()):
        print(f"The file's balances come to {format_amount(total_minor, currency)}.")


async def _import_items(
    parsed_import: ParsedImport, file_name: str, dry_run: bool, services: Services
) -> ImportResult:
    items, console = list(parsed_import.items.values()), Console(stderr=True)

    async def run_with_progress(label: str, runner: ImportRunner) -> ImportResult:
        with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
            advance_progress = partial(progress.advance, progress.add_task(label, total=len(items)))
            return await process_import_items(services.db, items, runner, advance_progress)

    result = await run_with_progress("Checking", dry_run_import)
    raise_for_errors(parsed_import.errors + result.errors, "Nothing was imported.")
    if result.new_counts and not dry_run:
        await services.db.commit_command(lambda uow: record_audit(uow, None, "import", file_name))
        result = await run_with_progress("Importing", run_import)
        raise_for_errors(result.errors, "The rest was imported.")
    return result
