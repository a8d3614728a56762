"""Import of balances, subscriptions and used trials from CSV."""

import asyncio
import io
import os
import sys
import tracemalloc
from datetime import UTC, datetime

import pytest

from ledgerhook.processor.base.errors import InvalidRequestError
from ledgerhook.processor.commerce.imports import parser
from ledgerhook.processor.commerce.imports.items import Balance, Subscription
from ledgerhook.processor.commerce.imports.parser import ImportOptions, parse_import_file
from tests.commerce.support import (
    get_purchase_error_code,
    get_subscription,
    list_event_types,
    put_plan,
)
from tests.harness import build_environment

CSV_TEXT = """customer_id,currency,balance,plan,ends_at,trial_used
ann,EUR,12.50,basic,2999-03-31,yes
ann,JPY,700,,,
bob,EUR,0,basic,2020-01-01,no
"""


def parse_csv(text, **options):
    parsed_file = parse_import_file(io.StringIO(text, newline=""), ImportOptions(**options))
    return [item for _, item in parsed_file.items.values()], parsed_file.errors


async def run_import(harness, tmp_path, text, *flags):
    path = tmp_path / "shop.csv"
    path.write_text(text, encoding="utf-8-sig")
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "ledgerhook", "import", path, *flags),
        env=os.environ | build_environment(harness.services.settings),
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.STDOUT,
    )
    output, _ = await process.communicate()
    return process.returncode, output.decode()


async def test_import_is_posted_once_without_fulfillments_or_rewards(harness, tmp_path):
    await put_plan(harness, trial_days=7)
    await harness.put("/referral-program", {"referrer_reward": {"EUR": 500}})
    await harness.post("/referrals", {"customer_id": "ann", "referrer_id": "cy"})
    exit_code, output = await run_import(harness, tmp_path, CSV_TEXT, "--dry-run")
    assert (exit_code, await harness.count_rows("imported_items")) == (0, 0)
    assert "Would import 2 balances, 2 subscriptions, 1 used trial" in output

    results = await asyncio.gather(*(run_import(harness, tmp_path, CSV_TEXT) for _ in range(2)))
    assert [exit_code for exit_code, _ in results] == [0, 0]
    assert await harness.get_balances() == {"opening_balance": 1250, "customer_wallet": 1250}
    assert (await get_subscription(harness))["ends_at"] == "2999-03-31T00:00:00Z"
    assert (await get_subscription(harness, "bob"))["status"] == "ended"
    assert await get_purchase_error_code(harness, "trial") == "trial_already_used"
    assert (
        await harness.count_rows("fulfillments"),
        await list_event_types(harness, "entitlement"),
    ) == (0, [])

    modified_csv = CSV_TEXT.replace("12.50", "13") + "cy,EUR,1,gold,2999-01-01,\ndee,EUR,x,,,\n"
    exit_code, output = await run_import(harness, tmp_path, modified_csv)
    assert (exit_code, await harness.count_rows("imported_items")) == (1, 5)
    assert "line 2: The balance was imported as 12.50 EUR" in output
    assert "line 5: There is no plan 'gold'" in output
    assert "line 6: balance 'x'" in output


def test_spreadsheet_formatting_is_normalized():
    text = (
        "Customers;;\r\n\r\nCustomer ID; Plan ;Ends at;Balance;Currency;Note\r\n"
        ";;;;;\r\n007;BASIC;31.03.2027;1.234,50;eur;x\r\n"
    )
    ends_at = datetime(2027, 3, 31, tzinfo=UTC)
    items = [Balance("007", "EUR", 123_450, False), Subscription("007", "basic", None, ends_at)]
    assert parse_csv(text) == (items, [])


@pytest.mark.parametrize(
    ("row", "expected_message"),
    [
        ("a,KWD,1.250,,", "--decimal"),
        ("a,EUR,1.005.5,,", "plain number"),
        ("a,JPY,7.5,,", "whole number"),
        pytest.param(f"a,JPY,{'7' * 1001},,", "more than 1,000 characters", id="long_cell"),
        ("a,EUR,-1,,", "negative"),
        ("a,EUR,12,50,,", "6 cells"),
        ("a,EUX,1,,", "currency 'EUX'"),
        ("1.23457E+11,EUR,1,,", "spreadsheet"),
        ("a,,,basic,01/02/2027", "--dates"),
        ("a,,,basic,March 2027", "whole date"),
        ("a,,,basic,31 March 2027 10:00 CET", "whole date"),
        ("a,,,basic,", "ends_at is empty"),
        ("a,EUR,1,,\nTotal,EUR,1,,", "a row of totals"),
        ("a,EUR,1,,\na,EUR,2,,", "another balance than line 2"),
    ],
)
def test_invalid_or_ambiguous_row_is_reported_with_its_cause(row, expected_message):
    _, [(_, error)] = parse_csv(f"customer_id,currency,balance,plan,ends_at\n{row}")
    assert expected_message in error


def test_options_resolve_ambiguous_formats():
    text = "customer_id,currency,balance,plan,ends_at\na,KWD,1.250,basic,01/02/2027"
    (balance, period), _ = parse_csv(text, decimal="point", dates="dmy")
    assert (balance.amount_minor, period.ends_at.month) == (1250, 2)
    _, [(_, error)] = parse_csv(text.replace("01/02", "01/31"), decimal="point", dates="dmy")
    assert "does not fit --dates dmy" in error


def test_misspelled_balance_column_is_rejected():
    with pytest.raises(InvalidRequestError, match="balance needs"):
        parse_csv("customer_id,currency,balanse,trial_used\na,EUR,1,no")


def test_excess_lines_are_rejected_before_any_row_is_parsed(monkeypatch):
    monkeypatch.setattr(parser, "MAX_LINES", 3)
    assert len(parse_csv(CSV_TEXT)[0]) == 5
    monkeypatch.delattr(parser, "_parse_row_items")
    with pytest.raises(InvalidRequestError, match="more than 3 lines"):
        parse_csv(CSV_TEXT + "cy,EUR,1,,,")


@pytest.mark.parametrize("preceding_text", ["", CSV_TEXT], ids=["header", "row"])
def test_oversized_line_is_rejected_in_bounded_memory(tmp_path, preceding_text):
    path = tmp_path / "shop.csv"
    path.write_text(preceding_text)
    os.truncate(path, 300_000_000)
    tracemalloc.start()
    try:
        with path.open() as file, pytest.raises(InvalidRequestError, match="1,000,000 characters"):
            parse_import_file(file, ImportOptions())
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < 10_000_000


def test_row_limit_applies_to_the_whole_row_and_not_to_an_ignored_cell():
    header, note = "customer_id,trial_used,note\n", '"' + ("x" * 999 + "\n") * 600 + '"'
    items, errors = parse_csv(f"{header}ann,yes,{note}\nbob,yes,{note}")
    assert ([item.customer_id for item in items], errors) == (["ann", "bob"], [])
    with pytest.raises(InvalidRequestError, match="1,000,000 characters"):
        parse_csv(f"{header}ann,yes,{note},{note}")
