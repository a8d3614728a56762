"""`ledgerhook refunds batch` and `ledgerhook refund-batches`."""

import hashlib
import sys
from functools import partial
from pathlib import Path

import msgspec
from pydantic import ValidationError

from ledgerhook.cli.csv_files import raise_for_errors, read_csv_file
from ledgerhook.cli.remote import (
    IdempotencyKeyOption,
    Item,
    JsonOption,
    create_command_group,
    print_response,
    run_with_client,
)
from ledgerhook.client import Conflict, Ledgerhook, RefundBatch
from ledgerhook.processor.base.errors import SetupError
from ledgerhook.processor.infrastructure.csv_input.cells import DecimalMark, parse_currency
from ledgerhook.processor.money_movement.refund_batches.csv_parser import (
    BatchFileOptions,
    parse_batch_file,
)
from ledgerhook.processor.money_movement.refund_batches.models import RefundBatchItemResult
from ledgerhook.processor.money_movement.refund_batches.results import CSV_HEADER, encode_results

refund_batches = create_command_group(
    "refund-batches", "Follow and cancel the batches that `refunds batch` submits."
)


def submit_batch_file(
    file: Path,
    /,
    *,
    reason: str,
    dry_run: bool = False,
    wait: bool = False,
    output: Path | None = None,
    currency: str | None = None,
    decimal: DecimalMark | None = None,
    in_full: bool = False,
    encoding: str = "utf-8-sig",
    idempotency_key: IdempotencyKeyOption = None,
    json: JsonOption = False,
) -> None:
    """Refund the rows of a CSV file. Submitting the same rows again refunds nothing more.

    Args:
        file: With the column payment_id, order_id or order_reference, and optionally
            amount_minor, or amount and currency.
        dry_run: Show the totals and the rows that would be skipped or reduced, and refund nothing.
        wait: Wait until the batch ends. The exit status is 1 if a refund failed.
        output: Write the results to this CSV file. Implies --wait.
        currency: The currency of the rows that give none.
        decimal: The decimal mark, for amounts such as 1,234.
        in_full: Accept a file that has unknown columns and no amount column.
        encoding: The file's encoding, such as cp1252 or utf-16.
    """
    try:
        options = BatchFileOptions(decimal, currency and parse_currency(currency), in_full)
    except ValidationError:
        raise SetupError("--currency must be a currency code such as EUR") from None
    parsed_file = read_csv_file(file, encoding, partial(parse_batch_file, options=options))
    raise_for_errors(parsed_file.errors, "Nothing was refunded.")
    full_count = sum("amount_minor" not in item for item in parsed_file.items)
    if 0 < full_count < len(parsed_file.items):
        print(
            f"Rows without an amount, which are refunded in full: {full_count:,}", file=sys.stderr
        )
    if output and output.exists() and output.samefile(file):
        raise SetupError("--output would overwrite the input file")
    _write_output(output, b"", "ab")  # an unusable path must fail before the submission

    async def submit_batch(client: Ledgerhook) -> RefundBatch:
        key = idempotency_key or _derive_idempotency_key(parsed_file.items)
        try:
            batch = await client.create_refund_batch(
                parsed_file.items, reason, dry_run=dry_run, idempotency_key=key
            )
        except Conflict:
            raise SetupError(
                "these rows, or this key, were already submitted with another reason or content."
                " Nothing more was refunded. For a second batch, give a new --idempotency-key."
            ) from None
        if batch.status not in ("running", "dry_run") or (dry_run and batch.status != "dry_run"):
            print(
                f"These rows were already submitted as {batch.id}."
                " For a second batch, give a new --idempotency-key.",
                file=sys.stderr,
            )
        return await _follow_batch(client, batch, not dry_run and (wait or bool(output)), output)

    batch = run_with_client(submit_batch)
    _print_batch(batch, json, parsed_file.line_numbers)
    if (wait or output) and batch.item_counts["failed"]:
        sys.exit(1)


@refund_batches.command(name="show")
def show_batch(
    batch_id: str, /, *, wait: bool = False, output: Path | None = None, json: JsonOption = False
) -> None:
    """Show a batch's progress.

    Args:
        wait: Wait until the batch ends.
        output: Write each item's current result to this CSV file.
    """

    async def fetch_batch(client: Ledgerhook) -> RefundBatch:
        return await _follow_batch(client, await client.get_refund_batch(batch_id), wait, output)

    _print_batch(run_with_client(fetch_batch), json)


@refund_batches.command(name="cancel")
def cancel_batch(batch_id: str, /, *, reason: str, json: JsonOption = False) -> None:
    """Cancel a batch's refunds that are not sent yet."""
    _print_batch(run_with_client(lambda client: client.cancel_refund_batch(batch_id, reason)), json)


def _derive_idempotency_key(items: list[Item]) -> str:
    """Return a key that depends on neither the file's format nor the order of its rows."""
    rows = sorted(msgspec.json.encode({**item, "currency": None}, order="sorted") for item in items)
    return "file:" + hashlib.sha256(b"\n".join(rows)).hexdigest()


async def _follow_batch(
    client: Ledgerhook, batch: RefundBatch, wait: bool, output: Path | None
) -> RefundBatch:
    if wait:
        last_counts = None
        async for batch in client.watch_refund_batch(batch.id):  # noqa: B020
            if batch.item_counts != last_counts:
                print(f"{batch.id}: {_format_counts(batch)}", file=sys.stderr)
            last_counts = batch.item_counts
    if output and batch.status == "dry_run":
        results = (msgspec.convert(dict(item), RefundBatchItemResult) for item in batch.items)
        _write_output(output, CSV_HEADER + encode_results(results))
    elif output:
        _write_output(output, await client.download_refund_batch_results(batch.id))
    return batch


def _write_output(path: Path | None, content: bytes, mode: str = "wb") -> None:
    try:
        if path:
            with path.open(mode) as file:
                file.write(content)
    except OSError as error:
        raise SetupError(f"{path}: {error.strerror}") from None


def _format_counts(batch: RefundBatch) -> str:
    return ", ".join(f"{count:,} {status}" for status, count in batch.item_counts.items() if count)


def _print_batch(batch: RefundBatch, as_json: bool, line_numbers: list[int] | None = None) -> None:
    response = batch.model_dump(mode="json")
    if not as_json:
        response["item_counts"] = _format_counts(batch)
        response["items"] = [
            {
                "line": line_numbers[item.number - 1] if line_numbers else item.number,
                "item": item.order_reference or item.payment_id or item.order_id,
                "result": "refund" if item.amount_minor else "skip",
                "amount_minor": item.amount_minor or None,
                "currency": item.currency,
                "cause": item.cause,
                "detail": item.detail,
            }
            for item in batch.items
        ]
    print_response(response, as_json)
