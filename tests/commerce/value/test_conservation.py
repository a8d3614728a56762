"""A customer keeps the value of what they paid for, and only while it stays paid.

`VALUE_SEEDS=0:500` runs that range of seeds instead of the default one.
"""

import os
from pprint import pformat

import pytest

from tests.commerce.value.model import PLANS, calculate_unused_value
from tests.commerce.value.simulation import CUSTOMERS, Simulation

SEEDS = range(*map(int, os.environ.get("VALUE_SEEDS", "0:6").split(":")))
STEP_COUNT = 30
ROUNDING_MINOR_PER_STEP = 2
"""A trade-in rounds each payment's share down to a minor unit, and an add-on's price rounds up."""


async def assert_time_is_conserved(simulation, tolerance_minor):
    model, now = simulation.model, simulation.harness.db.clock()
    value_minor = model.used_minor + calculate_unused_value(await simulation.list_spans(), now)
    gifts = await simulation.list_unclaimed_gifts()
    # An unclaimed gift is worth its plan, less what a lost dispute removes at its redemption.
    gift_value_minor = sum(
        PLANS[gift.plan][0] * (1 - min(1, gift.sum_disputes("lost") / gift.paid_minor))
        for gift in gifts
    )
    min_minor, max_minor = model.get_time_bounds()
    assert value_minor + gift_value_minor >= min_minor - tolerance_minor, "time was destroyed"
    assert value_minor + gift_value_minor <= max_minor + tolerance_minor, "time was created"


async def assert_wallet_is_conserved(simulation, customer_id):
    model, wallet = simulation.model, await simulation.harness.get_wallet(customer_id)
    net_minor = wallet["balance_minor"] - wallet["debt_minor"]
    min_minor, max_minor = model.get_wallet_bounds(customer_id)
    assert net_minor >= min_minor, f"money was destroyed: {wallet}"
    assert net_minor <= max_minor, f"money was created: {wallet}"
    cash_minor = wallet["available_minor"] - wallet["promotional_minor"] - wallet["debt_minor"]
    assert cash_minor <= model.get_deposited_amount(customer_id), f"credit became cash: {wallet}"


@pytest.mark.parametrize("seed", SEEDS)
async def test_no_sequence_creates_or_destroys_value_or_turns_credit_into_cash(
    harness, stripe, seed
):
    simulation = Simulation(harness, stripe, seed)
    await simulation.set_up()
    for step_number in range(1, STEP_COUNT + 1):
        await simulation.run_step()
        try:
            await assert_time_is_conserved(simulation, step_number * ROUNDING_MINOR_PER_STEP)
            for customer_id in CUSTOMERS:
                await assert_wallet_is_conserved(simulation, customer_id)
        except AssertionError as error:
            error.add_note(pformat([simulation.features, *simulation.trace], width=200))
            raise
