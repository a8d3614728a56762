"""A payment's events produce the same ledger balances regardless of order and duplicates."""

import random

import pytest

SCENARIOS = ["goods", "mixed", "topup", "spent_topup", "unapplied"]


def generate_webhooks(stripe, url, scenario, rng):
    """Simulate random refunds and disputes; return the payment's webhook and all webhooks."""
    deliveries = stripe.pay_checkout(url, 900 if scenario == "unapplied" else None)
    for _ in range(rng.randint(0, 3)):
        stripe.refund_status = "succeeded"
        refund = stripe.create_dashboard_refund(deliveries.id, rng.randint(1, 250))
        if rng.random() < 0.4:
            stripe.fail_refund(refund.id)
    for _ in range(rng.randint(0, 2)):
        dispute = stripe.open_dispute(deliveries.id, rng.randint(1, 700))
        if rng.random() < 0.8:
            stripe.withdraw_dispute_funds(dispute.id, fee_minor=rng.choice([0, 15]))
        rng.choice([stripe.win_dispute, stripe.lose_dispute, lambda _: None])(dispute.id)
    return deliveries[0], stripe.take_deliveries()


async def run_scenario(harness, stripe, scenario, seed, shuffle_seed):
    """Run `scenario` and return the balance changes and the final order and payment fields."""
    customer_id, balances_before = f"{scenario}-{seed}-{shuffle_seed}", await harness.get_balances()
    if scenario == "mixed":
        await harness.credit_wallet(200, customer_id)
    order = await harness.create_order(
        1000, "topup" if "topup" in scenario else "goods", customer_id
    )
    payment = await harness.create_checkout(order)
    payment_webhook, events = generate_webhooks(
        stripe, payment["checkout_url"], scenario, random.Random(seed)
    )
    if scenario == "spent_topup":
        await harness.deliver_webhooks(payment_webhook)
        await harness.create_order(600, customer_id=customer_id)
    rng = random.Random(shuffle_seed)
    if shuffle_seed:
        events = rng.sample(events * 2, 2 * len(events))
    for event in events:
        await harness.post_webhooks(event)
        if rng.random() < 0.5:  # otherwise it is batched with the next event
            await harness.drain_queues("webhooks")
    await harness.drain_queues("webhooks")

    balances_after, order, payment = (
        await harness.get_balances(),
        await harness.reload_resource(order),
        await harness.reload_resource(payment),
    )
    return (
        {
            name: change
            for name in balances_before | balances_after
            if (change := balances_after.get(name, 0) - balances_before.get(name, 0))
        },
        [order[name] for name in ("state", "refunded_minor", "lost_minor")],
        [payment[name] for name in ("refunded_minor", "disputed_minor", "refunding_minor")],
    )


@pytest.mark.parametrize("scenario", SCENARIOS)
async def test_any_order_of_a_payments_events_ends_in_the_same_balances(harness, stripe, scenario):
    for seed in range(SCENARIOS.index(scenario), 20, len(SCENARIOS)):
        expected = await run_scenario(harness, stripe, scenario, seed, shuffle_seed=0)
        for shuffle_seed in range(1, 4):
            assert await run_scenario(harness, stripe, scenario, seed, shuffle_seed) == expected, (
                seed,
                shuffle_seed,
            )

    assert (await harness.get_balances()).get("provider_clearing", 0) == stripe.get_balance_minor()
    assert await harness.count_rows("jobs WHERE queue = 'webhooks'") == 0
    entry_count = await harness.count_rows("ledger_entries")
    for webhook in await harness.list_resources("/webhooks?limit=100"):
        await harness.post(f"/webhooks/{webhook['id']}/replay")
    await harness.drain_queues("webhooks")
    assert await harness.count_rows("ledger_entries") == entry_count
