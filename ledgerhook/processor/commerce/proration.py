"""Proration in integer arithmetic, which is exact for any period and price."""

from datetime import timedelta
from typing import Literal

Proration = Literal["none", "seconds", "days"]
DAY_SECONDS = 86_400


def calculate_covered_seconds(
    proration: Proration, period_seconds: int, remaining_time: timedelta
) -> int:
    """Return the duration of an add-on on a subscription that ends after `remaining_time`."""
    if proration == "none":
        return period_seconds
    unit_seconds = DAY_SECONDS if proration == "days" else 1
    unit_count = -(-remaining_time // timedelta(seconds=unit_seconds))
    return min(period_seconds, unit_count * unit_seconds)


def calculate_prorated_charge(price_minor: int, covered_seconds: int, period_seconds: int) -> int:
    """Return the price of `covered_seconds`, rounded up so that a partial period is never free."""
    return -(-price_minor * covered_seconds // period_seconds)


def calculate_unused_amount(paid_minor: int, remaining_time: timedelta, period_seconds: int) -> int:
    """Return the value of `remaining_time`, rounded down so that it never exceeds `paid_minor`."""
    remaining_seconds = -(-remaining_time // timedelta(seconds=1))
    return paid_minor * min(remaining_seconds, period_seconds) // period_seconds
