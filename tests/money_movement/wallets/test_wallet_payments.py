"""Wallet funds are applied before provider payments and cannot be double-spent."""

import asyncio

from ledgerhook.processor.infrastructure.db.database import LockConflictError, execute_commands
from ledgerhook.processor.infrastructure.db.unit_of_work import UnitOfWork
from ledgerhook.processor.money_movement.orders.lifecycle import create_order
from ledgerhook.processor.money_movement.orders.models import OrderRequest
from tests.harness import open_harness


async def test_order_without_an_external_amount_settles_at_creation(harness):
    free_order = await harness.create_order(500, discount_minor=500)
    assert (free_order["state"], await harness.count_rows("ledger_transactions")) == ("paid", 0)

    await harness.credit_wallet(1000, cash=True)
    wallet_order = await harness.create_order(400)
    assert (wallet_order["state"], len(wallet_order["fulfillments"])) == ("paid", 1)
    assert (await harness.get_wallet())["balance_minor"] == 600


async def test_funds_held_by_an_unpaid_order_cannot_be_spent_or_debited(harness):
    await harness.credit_wallet(300, cash=True)
    pending_order = await harness.create_order(1000)
    assert (await harness.create_order(100))["wallet_minor"] == 0
    debit = {"currency": "EUR", "amount_minor": -1, "reason": "a test"}
    error = await harness.post("/customers/ann/wallet-adjustments", debit, expected_status=409)
    assert (error["code"], error["available_minor"]) == ("insufficient_funds", 0)

    await harness.post(f"/orders/{pending_order['id']}/cancel")
    assert (await harness.create_order(100))["wallet_minor"] == 100


async def test_two_transactions_cannot_both_hold_the_same_wallet_money(harness):
    await harness.credit_wallet(300, cash=True)
    request = OrderRequest(customer_id="ann", operation="goods", currency="EUR", subtotal_minor=900)
    async with harness.db.open_transaction() as conn:
        uow = UnitOfWork(
            harness.db.clock(), harness.db.settings, harness.db.cipher, takes_locks=True
        )
        (first_order,) = await execute_commands(
            conn, uow, [lambda uow: create_order(uow, request, "a")]
        )
        (second_result,) = await harness.db.commit_batch(
            [lambda uow: create_order(uow, request, "b")]
        )
    assert first_order.wallet_minor == 300
    assert isinstance(second_result, LockConflictError)


async def test_two_orders_in_one_batch_cannot_both_hold_the_same_wallet_money(harness):
    await harness.credit_wallet(300, cash=True)
    request = OrderRequest(customer_id="ann", operation="goods", currency="EUR", subtotal_minor=900)
    orders = await harness.db.commit_batch(
        [lambda uow, key=key: create_order(uow, request, key) for key in "ab"]
    )
    assert [order.wallet_minor for order in orders] == [300, 0]


async def test_concurrent_orders_on_two_servers_spend_exactly_the_wallet_balance(harness):
    await harness.credit_wallet(1050)
    async with open_harness(harness.services.settings) as second_harness:
        orders = await asyncio.gather(
            *(server.create_order(100) for server in [harness, second_harness] * 10)
        )
    assert sorted(order["wallet_minor"] for order in orders) == [0] * 9 + [50] + [100] * 10


async def test_adopting_a_payment_for_a_mixed_order_requires_the_external_amount(harness, stripe):
    await harness.credit_wallet(300)
    path = f"/orders/{(await harness.create_order(1000))['id']}/payments"
    adoption = {"provider": "stripe", "provider_reference": "pi_1"}
    for amount_fields in ({}, {"amount_minor": 1000}):
        assert (await harness.post(path, adoption | amount_fields, expected_status=422))[
            "external_minor"
        ] == 700
    await harness.post(path, adoption | {"amount_minor": 700})
