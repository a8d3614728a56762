"""Share allocation in integer minor units."""

import hashlib
from collections.abc import Mapping


def allocate_even_shares(amount_minor: int, balances: Mapping[str, int]) -> dict[str, int]:
    """Split `amount_minor` evenly, capping each share at the member's balance, ordered by member
    id.

    `balances` must be positive and sum to at least `amount_minor`. The division's remainder is
    assigned one unit each to the first members with sufficient balance. Zero shares are omitted.
    """
    unallocated_minor, uncapped_count = amount_minor, len(balances)
    for balance_minor in sorted(balances.values()):
        if uncapped_count == 1 or balance_minor * uncapped_count > unallocated_minor:
            break
        unallocated_minor -= balance_minor
        uncapped_count -= 1
    base_share_minor, extra_minor = divmod(unallocated_minor, uncapped_count)

    shares = {}
    for member in sorted(balances):
        share_minor = min(balances[member], base_share_minor)
        if extra_minor and balances[member] > base_share_minor:
            share_minor += 1
            extra_minor -= 1
        if share_minor:
            shares[member] = share_minor
    return shares


def sample_members(
    amount_minor: int, balances: Mapping[str, int], count: int, seed: str
) -> dict[str, int]:
    """Return the balances of `count` members sampled by `seed`, or more to cover `amount_minor`."""

    def hash_member(member: str) -> bytes:
        return hashlib.sha256(f"{seed}:{member}".encode()).digest()

    sampled_balances: dict[str, int] = {}
    covered_minor = 0
    for member in sorted(balances, key=hash_member):
        if len(sampled_balances) >= count and covered_minor >= amount_minor:
            break
        sampled_balances[member] = balances[member]
        covered_minor += balances[member]
    return sampled_balances


def calculate_reversed_share(income_minor: int, reversed_minor: int, paid_minor: int) -> int:
    """Return the fund's share of `reversed_minor`, the cumulative reversed amount of a payment.

    Rounding the cumulative amount, not each refund, makes the shares sum to exactly `income_minor`.
    """
    return income_minor * min(reversed_minor, paid_minor) // paid_minor
