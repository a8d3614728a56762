"""Commands that need the database but no server: `pause`, `resume`, `rotate-key` and `export`."""

import sys
from collections.abc import Iterator
from contextlib import aclosing, contextmanager
from pathlib import Path
from typing import Annotated, BinaryIO

from cyclopts import Parameter
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from ledgerhook.cli.name_lists import parse_names
from ledgerhook.processor.accounting.export.ledger import ExportQuery, export_ledger
from ledgerhook.processor.base.errors import SetupError
from ledgerhook.processor.infrastructure.access.audit import record_audit
from ledgerhook.processor.infrastructure.api.request import translate_validation_errors
from ledgerhook.processor.infrastructure.db.unit_of_work import UnitOfWork
from ledgerhook.processor.infrastructure.services import Services
from ledgerhook.processor.operations.installation.key_rotation import rotate_encryption_key
from ledgerhook.processor.operations.installation.provider_pause import set_provider_paused
from ledgerhook.processor.startup import run_with_services
from ledgerhook.sql import load_queries

AllOption = Annotated[bool, Parameter(name="--all")]


def pause_providers(*providers: str, all_providers: AllOption = False) -> None:
    """Defer providers' refunds and off-session charges, without using up attempts.

    Args:
        providers: Their names.
        all_providers: Every provider.
    """
    print(f"Paused {_set_providers_paused(providers, all_providers, paused=True)}.")


def resume_providers(
    *providers: str, all_providers: AllOption = False, force: bool = False
) -> None:
    """Release providers' deferred refunds and off-session charges.

    Args:
        providers: Their names.
        all_providers: Every provider.
        force: Has no effect.
    """
    print(f"Resumed {_set_providers_paused(providers, all_providers, paused=False)}.")


def _set_providers_paused(
    provider_names: tuple[str, ...], all_providers: bool, *, paused: bool
) -> str:
    if bool(provider_names) == all_providers:
        raise SetupError("name the providers, or give --all")
    verb = "pause" if paused else "resume"

    async def update_providers(services: Services) -> list[str]:
        names = parse_names(provider_names)
        if all_providers:
            names = [
                row[0]
                for row in await services.db.fetch_rows(
                    load_queries("installation")["list_providers"]
                )
            ]

        def execute_command(uow: UnitOfWork) -> None:
            uow.map_items(lambda name: set_provider_paused(uow, name, paused), names)
            for name in names:
                record_audit(uow, None, f"{verb}_provider", f"/providers/{name}/{verb}")

        await services.db.commit_command(execute_command)
        return names

    return ", ".join(run_with_services(update_providers)) or "nothing: there are no providers"


def rotate_key() -> None:
    """Re-encrypt all stored secrets with the first key in APP_DATA_ENCRYPTION_KEY."""

    async def reencrypt_secrets(services: Services) -> dict[str, int]:
        with _create_progress_bar() as progress:
            task = progress.add_task("Rows read", total=None)
            row_counts = await rotate_encryption_key(
                services.db, lambda row_count: progress.advance(task, row_count)
            )
        await services.db.commit_command(
            lambda uow: record_audit(uow, None, "rotate_key", "/installation")
        )
        return row_counts

    for column, count in run_with_services(reencrypt_secrets).items():
        print(f"{count:>12,}  {column}")
    print("Everything is sealed with the first key. Keep the others only to read older backups.")


def write_ledger_export(
    *,
    format: str | None = None,
    output: Annotated[Path | None, Parameter(alias="-o")] = None,
    since: str | None = None,
    until: str | None = None,
    currency: str | None = None,
) -> None:
    """Write the ledger as CSV or Beancount, from one snapshot.

    Args:
        format: csv or beancount; by default from the file extension, or else csv.
        output: The file to write; by default standard output.
        since: Only entries posted at or after this date or time; UTC unless it has an offset.
        until: Only entries posted before this date or time.
        currency: Only this currency.
    """
    default_format = (
        "beancount" if output and output.suffix.lower() in (".beancount", ".bean") else "csv"
    )
    with translate_validation_errors():
        query = ExportQuery.model_validate(
            {
                "format": format or default_format,
                "since": since,
                "until": until,
                "currency": currency,
            }
        )

    async def write_chunks(services: Services) -> None:
        with (
            _open_atomic_output(output) as file,
            _create_progress_bar(is_hidden=file.isatty()) as progress,
        ):
            task = progress.add_task("Entries", total=None)
            chunks = export_ledger(
                services.db,
                query,
                lambda completed_count, total_count: progress.update(
                    task, completed=completed_count, total=total_count
                ),
            )
            async with aclosing(chunks):
                async for chunk in chunks:
                    file.write(chunk)

    run_with_services(write_chunks)


@contextmanager
def _open_atomic_output(path: Path | None) -> Iterator[BinaryIO]:
    """Write to `path` atomically, so a failure leaves no partial file and keeps the old one."""
    try:
        if path is None:
            yield sys.stdout.buffer
        elif path.exists() and not path.is_file():
            with path.open("wb") as device:
                yield device
        else:
            target = path.resolve()
            temporary_path = target.with_name(f".{target.name}.partial")
            try:
                with temporary_path.open("wb") as file:
                    yield file
                temporary_path.replace(target)
            finally:
                temporary_path.unlink(missing_ok=True)
    except OSError as error:
        raise SetupError(f"cannot write {path or 'the output'}: {error.strerror}") from None


def _create_progress_bar(*, is_hidden: bool = False) -> Progress:
    console = Console(stderr=True)
    return Progress(
        *Progress.get_default_columns(),
        MofNCompleteColumn(),
        console=console,
        disable=is_hidden or not console.is_terminal,
        redirect_stdout=False,
    )
