"""Parsers for ids, amounts, dates and flags in spreadsheets. Ambiguous values are rejected."""

import re
from collections.abc import Callable
from datetime import datetime
from decimal import Decimal
from typing import Literal

from dateutil import parser
from pydantic import TypeAdapter

from ledgerhook.processor.base.currencies import EXPONENTS, MAX_AMOUNT_MINOR
from ledgerhook.processor.infrastructure.api.fields import Currency, Reference, convert_to_utc

DecimalMark = Literal["point", "comma"]
DateOrder = Literal["dmy", "mdy"]

_SEPARATORS = {"point": (".", ","), "comma": (",", ".")}
_FLAG_VALUES = dict.fromkeys(("yes", "y", "true", "t", "1"), True) | dict.fromkeys(
    ("no", "n", "false", "f", "0", ""), False
)
_MONTH = "(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)"
_INVALID_ID_PATTERNS = {
    "a spreadsheet has turned it into a number": re.compile(
        r"\d(?:[.,]\d+)?[Ee]\+\d+|\d+[.,]0+|[1-9]\d{0,2}(?:,\d{3})+"
    ),
    "a spreadsheet has turned it into a date": re.compile(
        rf"\d\d?-{_MONTH}(?:-\d+)?|{_MONTH}-\d\d"
    ),
    "a spreadsheet has replaced it with an error": re.compile(r"##+|#N/A|#[A-Z/0]+[!?]"),
    "this is a row of totals; delete it": re.compile(r"(?i)(grand |sub-?)?totals?:?|sum:?"),
}
_validate_reference: Callable[[str], str] = TypeAdapter(Reference).validate_python
parse_currency: Callable[[str], str] = TypeAdapter(Currency).validate_python


def parse_id(text: str) -> str:
    for message, pattern in _INVALID_ID_PATTERNS.items():
        if pattern.fullmatch(text):
            raise ValueError(message)
    return _validate_reference(text)


def parse_flag(text: str) -> bool:
    if text.lower() not in _FLAG_VALUES:
        raise ValueError("must be yes or no")
    return _FLAG_VALUES[text.lower()]


def _parse_number(text: str, decimal_separator: str, thousands_separator: str) -> Decimal | None:
    integer_pattern = rf"[0-9]+|[1-9][0-9]{{0,2}}(?:[\s'\u2019{thousands_separator}][0-9]{{3}})+"
    if match := re.fullmatch(rf"({integer_pattern})(?:[{decimal_separator}]([0-9]+))?", text):
        return Decimal(re.sub(r"\D", "", match[1]) + "." + (match[2] or "0"))
    return None


def parse_amount(text: str, currency: str | None, decimal_mark: DecimalMark | None) -> int:
    """Return the amount in minor units. `text` is in major units only if `currency` is set."""
    if text.startswith(("-", "\u2212", "(")):
        raise ValueError("cannot be negative")
    separator_pairs = [_SEPARATORS[decimal_mark]] if decimal_mark else _SEPARATORS.values()
    candidates = {
        number
        for separators in separator_pairs
        if (number := _parse_number(text, *separators)) is not None
    }
    if not candidates:
        example = "1234,50" if decimal_mark == "comma" else "1234.50"
        raise ValueError(f"must be a plain number such as {example if currency else 1234}")
    if len(candidates) > 1:
        raise ValueError("is ambiguous; give --decimal point or --decimal comma")
    numerator, denominator = candidates.pop().as_integer_ratio()
    amount_minor, remainder = divmod(
        numerator * 10 ** EXPONENTS.get(currency or "", 0), denominator
    )
    if remainder:
        raise ValueError(f"is not a whole number of {currency or 'the'} minor units")
    if amount_minor > MAX_AMOUNT_MINOR:
        raise ValueError("is too large")
    return int(amount_minor)


def parse_timestamp(text: str, date_order: DateOrder | None) -> datetime:
    """Parse `text` as a timestamp, in UTC unless it has an offset."""
    try:
        timestamp = datetime.fromisoformat(text)
    except ValueError:
        timestamp = _parse_non_iso_timestamp(text, date_order)
    return convert_to_utc(timestamp)


def _reject_timezone_name(name: str | None, offset_seconds: int | None) -> int | None:
    if name and offset_seconds != 0:
        raise ValueError
    return offset_seconds


def _parse_non_iso_timestamp(text: str, date_order: DateOrder | None) -> datetime:
    is_year_first = re.match(r"\d{4}\D", text) is not None
    day_first_options = (
        [False] if is_year_first else [date_order == "dmy"] if date_order else [True, False]
    )
    try:
        # Parse with two defaults, so that a missing date component yields two results.
        candidates = [
            {
                parser.parse(
                    text, default=default, dayfirst=is_day_first, tzinfos=_reject_timezone_name
                )
                for default in (datetime(2000, 1, 1), datetime(2004, 3, 3))  # noqa: DTZ001
            }
            for is_day_first in day_first_options
        ]
    except ValueError, OverflowError:
        candidates = []
    if not candidates or len(candidates[0]) > 1 or not re.search(r"(?<!\d)\d{4}(?!\d)", text):
        raise ValueError("must be a whole date such as 2027-03-31 or 2027-03-31T18:00+02:00")
    if candidates[0] != candidates[-1]:
        raise ValueError("is ambiguous; give --dates dmy or --dates mdy")
    timestamp, prefix_match = candidates[0].pop(), re.match(r"(\d\d?)[./-]\d\d?[./-]", text)
    # `dateutil` swaps day and month if `date_order` does not fit. Reject that, because the file's
    # ambiguous dates would be misparsed.
    if (
        date_order
        and prefix_match
        and int(prefix_match[1]) != (timestamp.day if date_order == "dmy" else timestamp.month)
    ):
        raise ValueError(f"does not fit --dates {date_order}")
    return timestamp
