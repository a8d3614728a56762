"""Currency codes and their decimal exponents."""

from decimal import Decimal

import iso4217

MAX_AMOUNT_MINOR = 10**15
"""Below 2**53, so that JSON parsers that store numbers as floats lose no precision."""

LISTED_EXPONENTS = {currency.code: currency.exponent or 0 for currency in iso4217.Currency}
LISTED_EXPONENTS["XTR"] = 0  # Telegram Stars
EXPONENTS: dict[str, int] = dict(LISTED_EXPONENTS)
"""The exponents in effect. At startup, those that the database stores override the listed ones."""


def to_decimal(amount_minor: int, currency: str) -> Decimal:
    return Decimal(amount_minor).scaleb(-EXPONENTS.get(currency, 2))


def format_amount(amount_minor: int, currency: str) -> str:
    return f"{to_decimal(amount_minor, currency):,f} {currency}"
