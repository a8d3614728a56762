"""Conversion of providers' amount formats. An inexact amount raises an error; none is rounded."""

import re
from collections.abc import Mapping, Sequence
from fractions import Fraction

from ledgerhook.processor.base.currencies import EXPONENTS, to_decimal
from ledgerhook.processor.providers.calls import ProviderDeclinedError
from ledgerhook.processor.providers.updates import InvalidPayloadError

_DECIMAL_PATTERN = re.compile(r"[0-9]{1,20}(\.[0-9]{1,20})?")


class Exponents:
    """Converts integer amounts in currencies whose provider exponent differs from ISO 4217."""

    def __init__(self, provider_exponents: Mapping[str, int]) -> None:
        self._provider_exponents = provider_exponents

    def _get_scale_factor(self, currency: str) -> Fraction:
        if currency not in self._provider_exponents or currency not in EXPONENTS:
            return Fraction(1)
        return Fraction(10) ** (self._provider_exponents[currency] - EXPONENTS[currency])

    def to_provider_units(self, amount_minor: int, currency: str) -> int:
        amount = amount_minor * self._get_scale_factor(currency)
        if amount.denominator != 1:
            raise ProviderDeclinedError(f"the provider accepts only whole amounts of {currency}")
        return int(amount)

    def from_provider_units(self, amount: int, currency: str) -> int:
        if currency not in self._provider_exponents:
            return amount
        return _require_integer(amount / self._get_scale_factor(currency), currency)


def parse_fraction(text: str) -> Fraction:
    if not _DECIMAL_PATTERN.fullmatch(text):
        raise InvalidPayloadError("the amount is not a decimal number of zero or more")
    return Fraction(text)


def parse_decimal_amount(text: str, currency: str) -> int:
    if currency not in EXPONENTS:
        raise InvalidPayloadError("the currency is not in ISO 4217")
    return _require_integer(parse_fraction(text) * 10 ** EXPONENTS[currency], currency)


def format_decimal_amount(amount_minor: int, currency: str) -> str:
    return f"{to_decimal(amount_minor, currency):f}"


def prorate_amount(amount_minor: int, weights: Sequence[int]) -> list[int]:
    """Split `amount_minor` in proportion to `weights`, into shares that sum to it exactly."""
    total_weight, shares, allocated_minor, cumulative_weight = sum(weights), [], 0, 0
    if total_weight <= 0:
        raise InvalidPayloadError("the items' total must be positive")
    for weight in weights:
        cumulative_weight += weight
        shares.append(amount_minor * cumulative_weight // total_weight - allocated_minor)
        allocated_minor += shares[-1]
    return shares


def _require_integer(amount_minor: Fraction, currency: str) -> int:
    if amount_minor.denominator != 1:
        raise InvalidPayloadError(f"the amount has more decimals than {currency}")
    return int(amount_minor)
