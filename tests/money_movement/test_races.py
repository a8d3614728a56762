"""Race conditions, with transactions forced to overlap on separate connections."""

import asyncio
from functools import partial

from ledgerhook.processor.infrastructure.db.rows import get_customer_lock_name
from ledgerhook.processor.money_movement.records.payments import Payment
from ledgerhook.processor.money_movement.refunds.creation import refund_payment
from ledgerhook.processor.money_movement.withdrawals.lifecycle import request_withdrawal
from tests.concurrency import race_commands
from tests.harness import wait_until
from tests.inline_runner import InlineRunner
from tests.money_movement.support import create_refund


async def test_concurrent_withdrawals_cannot_overdraw_the_wallet(harness):
    await harness.credit_wallet(1000, cash=True)

    def run_withdrawal(idempotency_key, uow):
        return request_withdrawal(uow, "ann", "EUR", 700, idempotency_key)

    first_result, second_result = await race_commands(
        harness, partial(run_withdrawal, "a"), partial(run_withdrawal, "b")
    )
    assert (first_result.status, second_result.code) == ("requested", "insufficient_funds")
    assert (await harness.get_wallet())["balance_minor"] == 300


async def test_concurrent_refunds_cannot_exceed_the_payment(harness, stripe):
    payment = await harness.pay_order(stripe, await harness.create_order(1000))

    def run_refund(idempotency_key, uow):
        return refund_payment(
            uow, uow.require_row(Payment, payment["id"]), 700, "a race", idempotency_key
        )

    first_result, second_result = await race_commands(
        harness, partial(run_refund, "a"), partial(run_refund, "b")
    )
    assert (first_result.status, second_result.code, stripe.call_counts["refund"]) == (
        "pending",
        "refund_too_large",
        0,
    )
    await harness.drain_queues()
    assert stripe.get_balance_minor() == 300


async def test_a_locked_customer_delays_only_itself_and_the_totals_are_exact(harness, stripe):
    async def create_topup(index):
        order = await harness.create_order(100, "topup", "busy" if index % 2 else f"other-{index}")
        deliveries = stripe.create_direct_payment(100)
        return deliveries, await harness.create_checkout(order, provider_reference=deliveries.id)

    async def has_settled_orders(expected_count):
        for worker in workers:
            await worker.poll_due_jobs()
        return await harness.count_rows("orders WHERE paid_minor > 0") == expected_count

    async def settle_and_refund(deliveries, payment):
        await harness.post_webhooks(deliveries[0])
        await wait_until(partial(is_payment_received, payment))
        await create_refund(harness, payment, 30)

    async def is_payment_received(payment):
        await asyncio.sleep(0.2)
        return (await harness.reload_resource(payment))["received_minor"]

    topups = await asyncio.gather(*map(create_topup, range(1000)))
    workers = [InlineRunner(harness.services, ["webhooks", "refunds"]) for _ in range(3)]
    async with harness.db.pool.acquire() as lock_conn, lock_conn.transaction():
        lock_sql = "SELECT pg_advisory_xact_lock(hashtextextended($1, 0))"
        await lock_conn.execute(lock_sql, get_customer_lock_name("busy"))
        await asyncio.gather(
            *(harness.post_webhooks(deliveries[0]) for deliveries, _ in topups[40:])
        )
        refunds_future = asyncio.gather(
            *(settle_and_refund(*topup_pair) for topup_pair in topups[:40])
        )
        await wait_until(partial(has_settled_orders, 500))
        assert (await harness.get_wallet("busy"))["balance_minor"] == 0
    await wait_until(partial(has_settled_orders, 1000))
    await refunds_future
    await asyncio.gather(*(worker.stop(5) for worker in workers))
    await harness.drain_queues()

    total_minor = 1000 * 100 - 40 * 30
    assert await harness.get_balances() == {
        "provider_clearing": total_minor,
        "customer_wallet": total_minor,
    }
    assert (await harness.get_wallet("busy"))["balance_minor"] == 500 * 100 - 20 * 30
    assert await harness.count_rows("jobs WHERE reason IS NOT NULL") == 0
