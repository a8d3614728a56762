"""Carts, checkout sessions, suspension and maintenance."""

from ledgerhook.processor.money_movement.orders.operations import OPERATIONS
from tests.commerce.support import (
    adopt_payment,
    build_selection,
    buy_plan,
    create_subscription,
    enable_renewal,
    get_purchase_error_code,
    get_subscription,
    list_event_types,
    put_plan,
    refund_and_drain,
)


async def get_cart_status(harness, cart):
    return (await harness.get(f"/carts/{cart['id']}"))["status"]


async def test_topup_purchases_the_cart_at_the_current_lower_price(harness, stripe):
    await put_plan(harness)
    topup = await harness.create_order(900, "topup")
    cart = await harness.put("/customers/ann/cart", build_selection())
    await put_plan(harness, price_minor=800)
    await harness.pay_order(stripe, topup)
    assert await get_cart_status(harness, cart) == "purchased"
    assert (await harness.get_wallet())["balance_minor"] == 100


async def test_cart_is_not_auto_purchased_above_the_last_quoted_price(harness):
    await put_plan(harness)
    cart = await harness.put("/customers/ann/cart", build_selection())
    await put_plan(harness, price_minor=1001)
    await harness.credit_wallet(5000)
    await harness.run_maintenance_tasks("attend_to_carts")
    await harness.run_maintenance_tasks("attend_to_carts")
    path = f"/carts/{cart['id']}/purchase"
    assert (await harness.post(path, expected_status=409))["code"] == "price_rose"
    assert (await harness.post(path, {"max_total_minor": 1001}))["status"] == "purchased"
    assert await list_event_types(harness, "cart") == ["blocked", "purchased"]


async def test_underfunded_carts_expire_and_do_not_starve_newer_carts(harness, monkeypatch):
    monkeypatch.setattr("ledgerhook.processor.infrastructure.db.database.MAX_BATCH_SIZE", 2)
    await put_plan(harness)
    carts = []
    for index, amount_minor in enumerate([1, 1, 1, 1000]):
        await harness.credit_wallet(amount_minor, f"c{index}")
        carts.append(await harness.put(f"/customers/c{index}/cart", build_selection()))
    await harness.credit_wallet(1000)
    carts.append(await harness.put("/customers/ann/cart", build_selection(auto_purchase=False)))
    await harness.run_maintenance_tasks("attend_to_carts")
    assert await harness.count_rows("orders") == 1
    harness.advance_clock(days=30)
    await harness.run_maintenance_tasks("attend_to_carts")
    statuses = [await get_cart_status(harness, cart) for cart in carts]
    assert statuses == ["expired"] * 3 + ["purchased", "expired"]


async def test_web_and_chat_share_one_checkout_session(harness):
    await put_plan(harness)
    await put_plan(harness, "pro", 3000)
    path = "/customers/ann/checkout-session"
    web_session = await harness.put(path, build_selection())
    chat_session = await harness.put(path, build_selection(plan="pro", channel="chat"))
    assert (chat_session["id"], (await harness.get(path))["quote"]["total_minor"]) == (
        web_session["id"],
        3000,
    )
    confirm_path = f"/checkout-sessions/{web_session['id']}/confirm"
    assert (await harness.post(confirm_path, {"max_total_minor": 1000}, expected_status=409))[
        "code"
    ] == "price_rose"
    assert (await harness.post(confirm_path))["id"] == (await harness.post(confirm_path))["id"]

    expired_session = await harness.put(path, build_selection("goods", None, subtotal_minor=5))
    harness.advance_clock(days=2)
    error = await harness.post(
        f"/checkout-sessions/{expired_session['id']}/confirm", expected_status=409
    )
    assert error["code"] == "checkout_session_not_open"
    assert await harness.run_maintenance_tasks("expire_checkout_sessions") == {
        "expire_checkout_sessions": 1
    }


async def test_suspension_blocks_orders_and_withdrawals_but_not_settlement(harness, stripe):
    await put_plan(harness)
    payment = await harness.create_checkout(await buy_plan(harness))
    await harness.credit_wallet(500, cash=True)
    await harness.put("/customers/ann/suspension", {"suspended": True, "reason": "fraud"})
    withdrawal = "/customers/ann/withdrawals", {"currency": "EUR", "amount_minor": 1}
    assert (await harness.post(*withdrawal, expected_status=409))["code"] == "customer_suspended"
    assert (
        await get_purchase_error_code(harness, "topup", None, subtotal_minor=1)
        == "customer_suspended"
    )
    await harness.deliver_webhooks(stripe.pay_checkout(payment["checkout_url"])[0])
    assert (await get_subscription(harness))["status"] == "active"

    await harness.put("/customers/ann/suspension", {"suspended": False, "reason": "cleared"})
    await harness.post(*withdrawal)


async def test_maintenance_blocks_new_orders_but_not_settlements_or_refunds(harness, stripe):
    await put_plan(harness, trial_days=7)
    await enable_renewal(harness, await create_subscription(harness, 2000))
    harness.advance_clock(days=28)
    cart = await harness.put("/customers/bob/cart", build_selection())
    _, topup_deliveries = await adopt_payment(
        harness, stripe, await harness.create_order(1000, "topup", "bob")
    )
    session = await harness.put("/customers/cy/checkout-session", build_selection())
    goods_order = await harness.create_order(customer_id="dee")
    _, goods_deliveries = await adopt_payment(harness, stripe, goods_order)
    await harness.put("/maintenance", {"enabled": True})
    order_count = await harness.count_rows("orders")

    await harness.deliver_webhooks(*topup_deliveries, *goods_deliveries)
    for operation in OPERATIONS:
        assert (
            await get_purchase_error_code(harness, operation, expected_status=503)
            == "maintenance_mode"
        )
    for path in (f"/carts/{cart['id']}/purchase", f"/checkout-sessions/{session['id']}/confirm"):
        assert (await harness.post(path, expected_status=503))["code"] == "maintenance_mode"
    await harness.run_maintenance_tasks()
    await refund_and_drain(harness, goods_order)
    assert (await harness.reload_resource(goods_order))["state"] == "refunded"
    assert (await harness.count_rows("orders"), await list_event_types(harness, "renewal")) == (
        order_count,
        ["enabled"],
    )

    await harness.put("/maintenance", {"enabled": False})
    await harness.run_maintenance_tasks("attend_to_carts", "renew_subscriptions")
    assert await harness.count_rows("orders") == order_count + 2


async def test_goods_and_topup_orders_query_no_commerce_table(harness, stripe):
    executed_queries = set()
    harness.db.on_commit.append(
        lambda uow: executed_queries.update(
            loader.sql for loader, keys in uow.loaded_keys.items() if keys
        )
    )
    await harness.pay_order(stripe, await harness.create_order())
    await harness.pay_order(stripe, await harness.create_order(operation="topup"))
    assert any("FROM orders" in sql for sql in executed_queries)
    # The maintenance mode query probes `customer_standings`, but no statement loads its rows.
    for table in ("customer_standings t", "referrals", "carts", "renewals", "entitlements"):
        assert not any(f"FROM {table}" in sql for sql in executed_queries)


async def test_unpurchasable_cart_is_rejected(harness):
    await harness.put("/funds/club", {"currency": "EUR"})
    cart_body = {"operation": "goods", "currency": "EUR", "subtotal_minor": 500}
    for field, value in {
        "operation": "topup",
        "use_wallet": False,
        "fund": {"name": "club", "amount_minor": 100},
    }.items():
        error = await harness.put(
            "/customers/ann/cart", cart_body | {field: value}, expected_status=422
        )
        assert error["errors"][0]["field"] == field


async def test_cart_and_session_are_reported_expired_before_maintenance_runs(harness):
    await put_plan(harness)
    cart = await harness.put("/customers/ann/cart", build_selection())
    await harness.put("/customers/ann/checkout-session", build_selection())
    harness.advance_clock(days=31)
    assert (await harness.get(f"/carts/{cart['id']}"))["status"] == "expired"
    for resource_path in ("cart", "checkout-session"):
        await harness.get(f"/customers/ann/{resource_path}", expected_status=404)
