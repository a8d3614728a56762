"""The ledger export is complete, and accounting tools accept it."""

import csv
import io
import sys
from collections import Counter
from decimal import Decimal
from typing import get_args

from beancount import loader
from beancount.core.data import Transaction

from ledgerhook.processor.accounting.export.beancount import ACCOUNTS
from ledgerhook.processor.accounting.export.ledger import ExportQuery, export_ledger
from ledgerhook.processor.infrastructure.db import cursors
from ledgerhook.processor.ledger.accounts import AccountType
from tests.operations.support import run_cli, run_subprocess

SPECIAL_CHARACTERS = '=1+1 "Zoë" \\ ;'


async def create_transactions(harness, stripe):
    for name in ("my.stripe", "my_stripe"):
        await harness.put(f"/providers/{name}", stripe.config)
        payment = await harness.pay_order(stripe, await harness.create_order(1001), provider=name)
    await harness.post(f"/payments/{payment['id']}/refunds", {"reason": "torn", "amount_minor": 1})
    await harness.pay_order(stripe, await harness.create_order(1000), 900)
    await harness.credit_wallet(
        500,
        customer_id=SPECIAL_CHARACTERS,
        currency="JPY",
        reason=SPECIAL_CHARACTERS + '\n2020-01-01 * "',
    )
    harness.advance_clock(days=2)
    await harness.credit_wallet(1234, currency="BHD")
    await harness.credit_wallet(100)


async def read_export(harness, **query):
    progress = []
    chunks = export_ledger(
        harness.db, ExportQuery(**query), lambda *counts: progress.append(counts)
    )
    return b"".join([chunk async for chunk in chunks]).decode("utf-8-sig"), progress


def test_every_account_type_has_a_beancount_account():
    assert ACCOUNTS.keys() == set(get_args(AccountType))


async def test_bean_check_accepts_the_export_and_detects_a_missing_transaction(
    harness, stripe, tmp_path
):
    await create_transactions(harness, stripe)
    path = tmp_path / "ledger.beancount"
    await run_cli(harness.db.settings, "export", "--output", path)

    assert await run_subprocess(sys.executable, "-m", "beancount.scripts.check", "-C", path) == (
        0,
        "",
    )
    entries, _, _ = loader.load_string(path.read_text())
    transactions = [entry for entry in entries if isinstance(entry, Transaction)]
    assert len(transactions) == await harness.count_rows("ledger_transactions")
    postings = [posting for transaction in transactions for posting in transaction.postings]
    assert [
        str(posting.units)
        for posting in postings
        if posting.meta.get("customer") == SPECIAL_CHARACTERS
    ] == ["-500 JPY"]
    assert (
        len({posting.account for posting in postings if "ProviderClearing" in posting.account}) == 3
    )

    blocks = path.read_text().split("\n\n")
    assert loader.load_string(
        "\n\n".join(block for block in blocks if "torn" not in block and "refund" not in block)
    )[1]


async def test_period_export_starts_with_opening_balances(harness, stripe):
    await create_transactions(harness, stripe)
    today = harness.db.clock().date().isoformat()
    for query, expected_count in [({"since": today}, 3), ({"since": today, "currency": "bhd"}, 1)]:
        entries, errors, _ = loader.load_string(
            (await read_export(harness, format="Beancount", **query))[0]
        )
        assert errors == []
        assert sum(isinstance(entry, Transaction) for entry in entries) == expected_count
    earlier_export, _ = await read_export(harness, format="beancount", until=today)
    assert (
        loader.load_string(earlier_export)[1] == []
        and "JPY" in earlier_export
        and "BHD" not in earlier_export
    )


async def test_the_csv_has_every_entry_once_and_no_formula(harness, stripe, monkeypatch):
    await create_transactions(harness, stripe)
    monkeypatch.setattr(cursors, "_PAGE_ROWS", 3)
    text, progress = await read_export(harness)

    rows, entry_count = (
        list(csv.DictReader(io.StringIO(text))),
        await harness.count_rows("ledger_entries"),
    )
    assert len(rows) == entry_count
    assert (progress[0], progress[-1]) == ((3, entry_count), (entry_count, entry_count))
    account_totals = Counter()
    for row in rows:
        account_totals[row["account_type"], row["currency"]] += Decimal(row["amount"])
    assert account_totals["provider_clearing", "EUR"] == Decimal("29.01")
    assert account_totals["customer_wallet", "BHD"] == Decimal("-1.234")
    assert "'" + SPECIAL_CHARACTERS in {row["customer_id"] for row in rows}
