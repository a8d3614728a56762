"""Each race condition is tested across two connections and within one batch."""

from functools import partial

import pytest

from ledgerhook.processor.commerce import carts, checkout_sessions
from ledgerhook.processor.commerce.codes import redemption
from ledgerhook.processor.commerce.codes.rows import hash_code
from ledgerhook.processor.infrastructure.queues.jobs import Job
from ledgerhook.processor.money_movement.inbox.update_dispatch import (
    UpdateOrigin,
    apply_provider_update,
)
from ledgerhook.processor.providers.updates import PaymentReceived
from tests.commerce.support import (
    build_selection,
    buy_plan,
    create_subscription,
    get_remaining_days,
    get_result_codes,
    issue_access_code,
    make_order_command,
    put_plan,
    run_in_one_batch,
)
from tests.concurrency import race_commands


async def run_across_connections(harness, first_command, *other_commands):
    """Run `other_commands` on a second connection while `first_command` is executing."""
    first_result, results = await race_commands(
        harness, first_command, lambda uow: [command(uow) for command in other_commands]
    )
    return [first_result, *(results if isinstance(results, list) else [results])]


@pytest.fixture(params=[run_across_connections, run_in_one_batch])
async def race_runner(request, harness):
    await put_plan(harness, trial_days=7)
    return partial(request.param, harness)


def make_redeem_command(customer_id, code):
    return lambda uow: redemption.redeem_access_code(uow, customer_id, hash_code(code))


async def test_last_promotion_redemption_goes_to_one_order(harness, race_runner):
    await harness.put("/promotions/last", {"percent_bps": 5000, "max_redemptions": 1})
    results = await race_runner(
        *(make_order_command("k", customer_id, promo_code="last") for customer_id in ("ann", "bob"))
    )
    assert get_result_codes(results) == ["Order", "promo_exhausted"]
    assert await harness.count_rows("orders") == 1


async def test_concurrent_purchases_cannot_exceed_the_subscription_limit(harness, race_runner):
    results = await race_runner(make_order_command("a"), make_order_command("b"))
    assert get_result_codes(results) == ["Order", "subscription_limit_reached"]


async def test_only_one_of_two_concurrent_trials_succeeds(harness, race_runner):
    await harness.put("/subscription-limit", {"max_per_customer": None})
    results = await race_runner(*(make_order_command(key, operation="trial") for key in "ab"))
    assert get_result_codes(results) == ["Order", "trial_already_used"]


async def test_a_code_redeemed_while_a_renewal_settles_counts_both_periods(
    harness, stripe, race_runner
):
    await create_subscription(harness)
    await harness.create_checkout(await buy_plan(harness, "renewal"), provider_reference="pi_1")
    update = PaymentReceived(reference="pi_1", amount_minor=1000, currency="EUR")
    await race_runner(
        lambda uow: apply_provider_update(update, uow, UpdateOrigin("stripe", "evt_1", uow.now)),
        make_redeem_command("ann", await issue_access_code(harness)),
    )
    assert await get_remaining_days(harness) == 90


async def test_only_one_of_two_concurrent_redemptions_succeeds(harness, race_runner):
    code = await issue_access_code(harness)
    results = await race_runner(make_redeem_command("ann", code), make_redeem_command("bob", code))
    assert get_result_codes(results) == ["Entitlement", "code_already_redeemed"]


async def test_three_concurrent_triggers_purchase_a_cart_once(harness, race_runner):
    cart = await harness.put(
        "/customers/ann/cart", build_selection("goods", None, subtotal_minor=100)
    )
    await harness.credit_wallet(1000)
    job = Job("carts:x", "carts", "wallet", cart["id"], None)
    results = await race_runner(
        lambda uow: carts.CART_QUEUE.handler(uow, job),
        lambda uow: carts.process_cart(uow, cart["id"]),
        lambda uow: carts.purchase_saved_cart(uow, cart["id"]),
    )
    assert get_result_codes(results) == ["Cart", "NoneType", "NoneType"]
    assert (await harness.count_rows("orders"), (await harness.get_wallet())["balance_minor"]) == (
        1,
        900,
    )


async def test_two_confirmations_of_a_checkout_session_get_one_order(harness, race_runner):
    session = await harness.put("/customers/ann/checkout-session", build_selection())
    confirm_command = partial(checkout_sessions.confirm_session, session_id=session["id"])
    first_order, second_order = await race_runner(confirm_command, confirm_command)
    assert (first_order.id, await harness.count_rows("orders")) == (second_order.id, 1)
