"""A payment is posted exactly once, regardless of webhook order, duplicates and races."""

import asyncio
import itertools
from datetime import UTC, datetime
from functools import partial

import pytest

from ledgerhook.processor.infrastructure.queues.attempts import attempt_batch
from ledgerhook.processor.infrastructure.queues.queue import QUEUES
from ledgerhook.processor.money_movement.orders.expiry import expire_order
from tests.harness import wait_until
from tests.support import (
    PAID_ORDER_BALANCES,
    create_stripe_payment,
    get_payment_event_types,
    list_webhook_statuses,
    modify_stripe_delivery,
)


@pytest.fixture
def commit_pauser(harness):
    """A function that runs `coroutine` until its first write is about to commit, locks held."""

    async def start_and_pause(coroutine):
        commit_reached, commit_allowed = asyncio.Event(), asyncio.Event()

        async def pause_commit(_conn, uow):
            if uow.identity_map.journal:
                harness.db.after_write.remove(pause_commit)
                commit_reached.set()
                await commit_allowed.wait()

        harness.db.after_write.append(pause_commit)
        task = asyncio.create_task(coroutine)
        await commit_reached.wait()

        async def resume_commit():
            commit_allowed.set()
            return await task

        return resume_commit

    return start_and_pause


async def wait_for_balances(harness):
    async def drain_and_get_balances():
        await harness.drain_queues()
        return await harness.get_balances()

    return await wait_until(drain_and_get_balances)


@pytest.mark.parametrize("is_single_batch", [True, False])
async def test_session_intent_and_charge_in_any_order_credit_once(harness, stripe, is_single_batch):
    for customer_index, permutation in enumerate(itertools.permutations(range(3))):
        _, payment, deliveries = await create_stripe_payment(
            harness, stripe, 1000, "topup", f"c{customer_index}"
        )
        await (harness.post_webhooks if is_single_batch else harness.deliver_webhooks)(
            *(deliveries[index] for index in permutation)
        )
        await harness.drain_queues()
        assert get_payment_event_types(await harness.reload_resource(payment)) == [
            "paid",
            "duplicate",
            "duplicate",
        ]

    assert await harness.get_balances() == {"provider_clearing": 6000, "customer_wallet": 6000}
    assert await harness.count_rows("events WHERE type = 'order.paid'") == 6


async def test_replaying_every_event_changes_nothing(harness, stripe):
    _, _, deliveries = await create_stripe_payment(harness, stripe)
    await harness.deliver_webhooks(*deliveries)
    event_count = await harness.count_rows("events")
    for webhook in await harness.list_resources("/webhooks"):
        await harness.post(f"/webhooks/{webhook['id']}/replay")
    await harness.drain_queues()

    assert await list_webhook_statuses(harness) == [("processed", None)] * 3
    assert (await harness.get_balances(), await harness.count_rows("events")) == (
        PAID_ORDER_BALANCES,
        event_count,
    )


async def test_unmatched_payment_is_not_posted_until_it_is_adopted(harness, stripe):
    deliveries = stripe.create_direct_payment(1000)
    await harness.deliver_webhooks(*deliveries)
    harness.advance_clock(days=3)
    await harness.drain_queues()
    unmatched_webhooks = await harness.list_resources("/webhooks?status=unmatched")
    assert [webhook["provider_reference"] for webhook in unmatched_webhooks] == [deliveries.id] * 2
    assert (await harness.get_balances(), await harness.count_rows("cases")) == ({}, 0)

    order = await harness.create_order(1000)
    await harness.create_checkout(order, provider_reference=deliveries.id)
    await harness.drain_queues()
    assert ((await harness.reload_resource(order))["state"], await harness.get_balances()) == (
        "paid",
        PAID_ORDER_BALANCES,
    )
    assert await harness.list_resources("/webhooks?status=unmatched") == []


async def test_a_success_that_arrives_as_its_adoption_commits_is_applied(
    harness, stripe, commit_pauser
):
    deliveries, order = stripe.create_direct_payment(1000), await harness.create_order(1000)
    resume_commit = await commit_pauser(
        harness.create_checkout(order, provider_reference=deliveries.id)
    )
    await harness.deliver_webhooks(deliveries[0])
    assert await list_webhook_statuses(harness) == [("unmatched", None)]
    await resume_commit()

    harness.advance_clock(seconds=2)
    assert await wait_for_balances(harness) == PAID_ORDER_BALANCES


async def test_one_provider_payment_cannot_be_adopted_by_two_orders(harness, stripe):
    first_order, second_order = (
        await harness.create_order(1000),
        await harness.create_order(1000, customer_id="bob"),
    )
    await harness.create_checkout(first_order, provider_reference="pi_1")
    body = {"provider": "stripe", "provider_reference": "pi_1"}
    error = await harness.post(f"/orders/{second_order['id']}/payments", body, expected_status=409)
    assert error["code"] == "provider_reference_taken"


async def test_payment_concurrent_with_order_expiry_is_posted_once(harness, stripe, commit_pauser):
    order, payment, deliveries = await create_stripe_payment(harness, stripe)
    await harness.post_webhooks(deliveries[0])
    harness.advance_clock(hours=2)
    resume_commit = await commit_pauser(
        harness.db.commit_batch([partial(expire_order, order_id=order["id"])])
    )
    # Attempt once: a worker would retry until PostgreSQL terminated the paused transaction.
    past_timestamp = datetime(2000, 1, 1, tzinfo=UTC)
    attempt = await attempt_batch(harness.db, QUEUES["webhooks"], "stripe", 1, past_timestamp)
    assert (attempt.lock_conflict_count, await harness.get_balances()) == (True, {})
    await resume_commit()

    assert await wait_for_balances(harness) == PAID_ORDER_BALANCES
    assert (
        get_payment_event_types(await harness.reload_resource(payment)),
        await harness.count_rows("fulfillments"),
    ) == (["late"], 1)


async def test_maintenance_does_not_expire_an_order_that_is_being_paid(
    harness, stripe, commit_pauser
):
    order, _, deliveries = await create_stripe_payment(harness, stripe)
    await harness.post_webhooks(deliveries[0])
    harness.advance_clock(hours=2)
    resume_commit = await commit_pauser(harness.drain_queues("webhooks"))
    assert await harness.run_maintenance_tasks("expire_orders") == {"expire_orders": 0}
    await resume_commit()

    await harness.db.commit_command(partial(expire_order, order_id=order["id"]))
    assert ((await harness.reload_resource(order))["state"], await harness.get_balances()) == (
        "paid",
        PAID_ORDER_BALANCES,
    )


async def test_an_older_decline_or_pending_does_not_undo_a_success(harness, stripe):
    order = await harness.create_order(1000)
    payment = await harness.create_checkout(order)
    url = payment["checkout_url"]
    stale_deliveries = [*stripe.decline_checkout(url), *stripe.start_delayed_payment(url)]
    await harness.deliver_webhooks(*stripe.pay_checkout(url), *stale_deliveries)

    assert {"failed", "pending"} <= set(
        get_payment_event_types(await harness.reload_resource(payment))
    )
    assert (await harness.reload_resource(payment))["status"] == "succeeded"
    assert ((await harness.reload_resource(order))["state"], await harness.get_balances()) == (
        "paid",
        PAID_ORDER_BALANCES,
    )


@pytest.mark.parametrize(
    ("stripe_method", "expected_status", "expected_balances"),
    [("pay_checkout", "succeeded", PAID_ORDER_BALANCES), ("decline_checkout", "failed", {})],
)
async def test_session_completed_unpaid_is_credited_only_if_the_payment_succeeds(
    harness, stripe, stripe_method, expected_status, expected_balances
):
    payment = await harness.create_checkout(await harness.create_order(1000))
    await harness.deliver_webhooks(stripe.start_delayed_payment(payment["checkout_url"])[-1])
    assert await harness.get_balances() == {}

    await harness.deliver_webhooks(getattr(stripe, stripe_method)(payment["checkout_url"])[-1])
    assert ((await harness.reload_resource(payment))["status"], await harness.get_balances()) == (
        expected_status,
        expected_balances,
    )


async def test_captured_amount_is_posted_instead_of_the_requested_amount(harness, stripe):
    _, payment, deliveries = await create_stripe_payment(harness, stripe)
    await harness.deliver_webhooks(
        modify_stripe_delivery(deliveries[1], amount=1000, captured=False, amount_captured=0),
        modify_stripe_delivery(deliveries[0], amount=1000, amount_received=600),
    )
    assert get_payment_event_types(await harness.reload_resource(payment)) == [
        "authorized",
        "underpayment",
    ]
    assert await harness.get_balances() == {"provider_clearing": 600, "unapplied": 600}


async def test_webhook_cannot_settle_a_payment_of_another_provider(harness, stripe):
    await harness.put("/providers/other", stripe.config)
    _, _, deliveries = await create_stripe_payment(harness, stripe)
    await harness.deliver_webhooks(deliveries[0], provider="other")
    assert (await list_webhook_statuses(harness), await harness.get_balances()) == (
        [("unmatched", None)],
        {},
    )
