"""Expiring credit, limits, statements, withdrawals and corrections."""

from datetime import timedelta
from urllib.parse import quote

from tests.money_movement.support import create_refund, create_withdrawal


def format_future_timestamp(harness, days):
    return (harness.db.clock() + timedelta(days=days)).isoformat()


async def get_wallet_balances(harness):
    wallet = await harness.get_wallet()
    return wallet["balance_minor"], wallet["available_minor"]


async def test_earliest_expiring_credit_is_spent_first_and_only_the_remainder_is_written_off(
    harness,
):
    await harness.credit_wallet(100, cash=True)
    await harness.credit_wallet(200, expires_at=format_future_timestamp(harness, 9))
    await harness.credit_wallet(300, expires_at=format_future_timestamp(harness, 2))
    await harness.create_order(250)

    harness.advance_clock(days=3)
    assert await get_wallet_balances(harness) == (350, 300)
    await harness.run_maintenance_tasks("expire_credits")
    await harness.run_maintenance_tasks("expire_credits")
    assert await get_wallet_balances(harness) == (300, 300)
    assert (await harness.get_balances())["promotions"] == 450


async def test_order_keeps_held_credit_after_the_credit_expires(harness, stripe):
    await harness.credit_wallet(300, expires_at=format_future_timestamp(harness, 1))
    wallet_order = await harness.create_order(200, expires_in_seconds=86400 * 5, use_wallet=True)
    order = await harness.create_order(1000, expires_in_seconds=86400 * 5)
    deliveries = stripe.pay_checkout((await harness.create_checkout(order))["checkout_url"])
    harness.advance_clock(days=2)
    await harness.run_maintenance_tasks("expire_credits")
    await harness.deliver_webhooks(deliveries[0])

    assert (wallet_order["state"], order["wallet_minor"]) == ("paid", 100)
    assert (
        (await harness.reload_resource(order))["state"],
        await get_wallet_balances(harness),
    ) == (
        "paid",
        (0, 0),
    )


async def test_released_and_refunded_credit_keeps_its_type_and_expiry(harness):
    await harness.credit_wallet(300, expires_at=format_future_timestamp(harness, 1))
    paid_order, pending_order = await harness.create_order(200), await harness.create_order(1000)
    await create_refund(harness, paid_order)
    await harness.post(f"/orders/{pending_order['id']}/cancel")
    assert (await create_withdrawal(harness, 1, expected_status=409))["available_minor"] == 0

    harness.advance_clock(days=2)
    await harness.run_maintenance_tasks("expire_credits")
    assert await harness.get_balances() == {}


async def test_a_debit_respects_holds(harness):
    await harness.credit_wallet(500, cash=True)
    await harness.create_order(1000)
    body = {"currency": "EUR", "amount_minor": -1, "reason": "a test"}
    problem = await harness.post("/customers/ann/wallet-adjustments", body, expected_status=409)
    assert (
        problem["code"]
        == (await create_withdrawal(harness, 1, expected_status=409))["code"]
        == "insufficient_funds"
    )


async def test_topup_limits_count_pending_orders_over_a_rolling_day(harness, stripe):
    limits = {"minimum_minor": 100, "maximum_minor": 1000, "daily_minor": 1500}
    await harness.put("/topup-limits/eur", limits)

    async def request_topup(amount_minor, expected_status):
        body = {"customer_id": "ann", "operation": "topup", "currency": "EUR"}
        return await harness.post(
            "/orders", body | {"subtotal_minor": amount_minor}, expected_status=expected_status
        )

    assert (await request_topup(99, 422))["code"] == "topup_too_small"
    assert (await request_topup(1001, 422))["code"] == "topup_too_large"
    await harness.pay_order(stripe, await harness.create_order(1000, "topup"))
    pending_order = await harness.create_order(400, "topup")
    assert (await request_topup(101, 409))["remaining_minor"] == 100
    await harness.create_order(1000, "topup", "bob")

    await harness.post(f"/orders/{pending_order['id']}/cancel")
    assert (await request_topup(501, 409))["remaining_minor"] == 500
    harness.advance_clock(hours=24, seconds=1)
    await harness.create_order(1000, "topup")


async def test_paginated_statement_running_balance_matches_historical_balances(harness):
    timestamps = []
    for amount_minor in (500, -200, 50, -100, 7):
        await harness.credit_wallet(amount_minor)
        timestamps.append(quote(harness.db.clock().isoformat()))

    path, lines, cursor = "/customers/ann/wallets/EUR", [], ""
    while cursor is not None:
        page = await harness.get(f"{path}/statement?limit=2" + (cursor and f"&cursor={cursor}"))
        lines, cursor = lines + page["data"], page["next_cursor"]
    assert [line["amount_minor"] for line in lines] == [7, -100, 50, -200, 500]
    historical_balances = [
        (await harness.get(f"{path}/balance?as_of={timestamp}"))["balance_minor"]
        for timestamp in timestamps
    ]
    assert (
        [line["balance_minor"] for line in reversed(lines)]
        == historical_balances
        == [500, 300, 350, 250, 257]
    )


async def test_a_withdrawal_takes_only_cash_and_is_paid_or_returned_once(harness):
    await harness.credit_wallet(500, cash=True)
    await harness.credit_wallet(300)
    assert (await create_withdrawal(harness, 501, expected_status=409))["available_minor"] == 500
    paid_withdrawal, rejected_withdrawal = (
        await create_withdrawal(harness, 200),
        await create_withdrawal(harness, 300),
    )
    assert await get_wallet_balances(harness) == (300, 300)

    await harness.post(f"/withdrawals/{paid_withdrawal['id']}/pay")
    await harness.post(f"/withdrawals/{rejected_withdrawal['id']}/reject")
    await harness.post(f"/withdrawals/{paid_withdrawal['id']}/reject", expected_status=409)
    balances = await harness.get_balances()
    assert (balances["treasury"], balances["customer_wallet"]) == (-200, 600)
    assert (await harness.get_wallet())["promotional_minor"] == 300


async def test_compensation_reverses_the_original_once_and_is_audited(harness):
    adjustment = await harness.credit_wallet(500)
    path = f"/ledger/transactions/{adjustment['id']}/compensate"
    compensation = await harness.post(path, {"reason": "wrong customer"})

    assert (compensation["compensates_id"], await harness.get_balances()) == (adjustment["id"], {})
    assert (await harness.post(path, {"reason": "again"}, expected_status=409))[
        "code"
    ] == "already_compensated"
    (audit_record,) = await harness.list_resources(f"/audit?subject_id={compensation['id']}")
    assert audit_record["reason"] == "wrong customer"


async def test_spent_credit_and_settlements_cannot_be_compensated(harness):
    credit, order = await harness.credit_wallet(500), await harness.create_order(100)
    (sale,) = await harness.list_resources(f"/ledger/transactions?reference_id={order['id']}")
    for transaction, expected_code in ((credit, "insufficient_funds"), (sale, "not_compensable")):
        path = f"/ledger/transactions/{transaction['id']}/compensate"
        assert (await harness.post(path, {"reason": "no"}, expected_status=409))[
            "code"
        ] == expected_code


async def test_a_payout_moves_money_from_the_provider_to_the_treasury(harness, stripe):
    await harness.pay_order(stripe, await harness.create_order(1000))
    payout = {"provider": "stripe", "currency": "EUR", "amount_minor": 800, "reason": "payout 1"}
    await harness.post("/ledger/transfers", payout)

    balances = await harness.get_balances()
    assert (balances["provider_clearing"], balances["treasury"]) == (200, 800)
