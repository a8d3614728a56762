"""The CSV file of a refund batch."""

import io

import pytest

from ledgerhook.processor.base.errors import InvalidRequestError
from ledgerhook.processor.money_movement.refund_batches import csv_parser
from ledgerhook.processor.money_movement.refund_batches.csv_parser import BatchFileOptions


def parse_csv(text, **options):
    return csv_parser.parse_batch_file(io.StringIO(text, newline=""), BatchFileOptions(**options))


@pytest.mark.parametrize(
    "text",
    [
        "order_reference,amount_minor,currency\n007,123450,EUR\nB-2,,EUR\n",
        "Refunds;;\r\n\r\nOrder Reference;Amount;Currency;\r\n007;1.234,50;eur;\r\n;;\r\nB-2;;EUR;",
        'currency\tnote\tamount\torder_reference\nEUR\tx\t"1,234.5"\t 007 \nEUR\t\t\tB-2\n',
    ],
)
def test_spreadsheet_formats_give_the_same_items(text):
    parsed_file = parse_csv(text)

    assert parsed_file.errors == []
    assert parsed_file.items == [
        {"order_reference": "007", "currency": "EUR", "amount_minor": 123450},
        {"order_reference": "B-2", "currency": "EUR"},
    ]


@pytest.mark.parametrize(
    ("row", "expected_text"),
    [
        ('a,"1,234",EUR', "ambiguous"),
        ("a,12,50,EUR", "4 cells"),
        ("a,0,EUR", "zero"),
        ("a,-1,EUR", "negative"),
        ("a,1,", "currency is empty"),
        (",1,EUR", "exactly one"),
        ("1.23457E+11,1,EUR", "into a number"),
        ("1042.0,1,EUR", "into a number"),
        ("3-Mar,1,EUR", "into a date"),
        ("#REF!,1,EUR", "an error"),
        ("12345678901234500,1,EUR", "15 digits"),
        ("Total,1,EUR", "totals"),
    ],
)
def test_ambiguous_or_corrupted_row_is_reported_with_its_line(row, expected_text):
    ((line_number, message),) = parse_csv(f"order_reference,amount,currency\nb,1,EUR\n{row}").errors

    assert line_number == 3
    assert expected_text in message


@pytest.mark.parametrize(
    ("text", "expected_text"),
    [
        ("order_id,Amount (EUR)\na,5", "--in-full"),
        ("order_id,amount\na,5", "--currency"),
        ("order_id,amount,amount_minor\na,5,5", "both"),
        ("order_id\n", "no rows"),
        ("order_id\na\nb\nc", "more than 2 lines"),
    ],
)
def test_unusable_file_is_rejected(text, expected_text, monkeypatch):
    monkeypatch.setattr(csv_parser, "MAX_ITEM_COUNT", 2)
    with pytest.raises(InvalidRequestError, match=expected_text):
        parse_csv(text)
