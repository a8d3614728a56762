"""Share allocation, member sampling and share reversal."""

from hypothesis import given
from hypothesis import strategies as st

from ledgerhook.processor.commerce.funds.shares import (
    allocate_even_shares,
    calculate_reversed_share,
    sample_members,
)

AMOUNTS = st.integers(1, 12) | st.integers(1, 10**15)
REMAINDERS = st.dictionaries(st.text("abc", min_size=1, max_size=3), AMOUNTS, min_size=1)


def test_leftover_minor_units_are_allocated_in_member_id_order():
    assert allocate_even_shares(11, {"cy": 9, "ann": 9, "bo": 9}) == {"ann": 4, "bo": 4, "cy": 3}
    assert allocate_even_shares(2, {"cy": 9, "ann": 9, "bo": 9}) == {"ann": 1, "bo": 1}


@given(REMAINDERS, st.data())
def test_shares_sum_to_the_amount_and_are_as_even_as_remainders_allow(remainders, data):
    amount_minor = data.draw(st.integers(1, sum(remainders.values())))
    shares = allocate_even_shares(amount_minor, remainders)

    assert sum(shares.values()) == amount_minor
    assert all(0 < share <= remainders[member] for member, share in shares.items())
    for member, remainder in remainders.items():
        share = shares.get(member, 0)
        assert share == remainder or share >= max(shares.values()) - 1
    assert allocate_even_shares(amount_minor, dict(reversed(remainders.items()))) == shares


@given(REMAINDERS, st.integers(1, 5), st.text(max_size=3), st.data())
def test_sample_exceeds_member_count_only_to_cover_the_amount(remainders, member_count, seed, data):
    amount_minor = data.draw(st.integers(1, sum(remainders.values())))
    sampled_balances = list(sample_members(amount_minor, remainders, member_count, seed).values())

    assert sum(sampled_balances) >= amount_minor
    assert len(sampled_balances) >= min(member_count, len(remainders))
    assert len(sampled_balances) <= member_count or sum(sampled_balances[:-1]) < amount_minor


def test_members_are_sampled_uniformly():
    members = {"ann": 1, "bo": 100, "cy": 10_000}
    sampled_members = [next(iter(sample_members(1, members, 1, str(seed)))) for seed in range(900)]
    assert all(250 < sampled_members.count(member) < 350 for member in members)


@given(AMOUNTS, st.data())
def test_reversed_share_is_monotonic_and_ends_at_the_income(paid_minor, data):
    income_minor, returned_minor = (
        data.draw(st.integers(1, paid_minor)),
        data.draw(st.integers(1, paid_minor)),
    )
    increment = calculate_reversed_share(
        income_minor, returned_minor, paid_minor
    ) - calculate_reversed_share(income_minor, returned_minor - 1, paid_minor)
    assert increment in (0, 1)
    assert (
        calculate_reversed_share(income_minor, 0, paid_minor),
        calculate_reversed_share(income_minor, paid_minor, paid_minor),
    ) == (0, income_minor)
