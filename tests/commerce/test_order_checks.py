"""A check that rejects an order applies to every route that leads to an order or a payment."""

from ledgerhook.processor.infrastructure.db.database import execute_commands
from ledgerhook.processor.infrastructure.db.unit_of_work import UnitOfWork
from ledgerhook.processor.money_movement.orders.customer_status import (
    enable_settlement_hooks,
    is_ordering_paused,
)
from tests.commerce.support import make_order_command
from tests.fakes.stripe import FakeStripe

GOODS = {"operation": "goods", "currency": "EUR", "subtotal_minor": 100}
SUSPENSION = {"suspended": True, "reason": "a test"}


async def test_quote_and_checkout_session_get_the_error_of_the_order(harness):
    limits = {"minimum_minor": 500, "maximum_minor": 900, "daily_minor": 1000}
    await harness.put("/topup-limits/EUR", limits)
    await harness.create_order(500, "topup")
    for amount_minor, status, code in [
        (100, 422, "topup_too_small"),
        (901, 422, "topup_too_large"),
        (501, 409, "topup_daily_limit"),
    ]:
        choice = GOODS | {"operation": "topup", "subtotal_minor": amount_minor}
        for method, path, body in [
            ("POST", "/orders", choice | {"customer_id": "ann"}),
            ("POST", "/quotes", choice | {"customer_id": "ann"}),
            ("PUT", "/customers/ann/checkout-session", choice),
        ]:
            error = await harness.call_api(method, path, body, expected_status=status)
            assert error["code"] == code
    await harness.put("/maintenance", {"enabled": True})
    error = await harness.post("/quotes", GOODS | {"customer_id": "ann"}, expected_status=503)
    assert error["code"] == "maintenance_mode"


async def test_expired_draft_is_neither_cancelled_nor_reopened(harness):
    for resource in ("cart", "checkout-session"):
        draft = await harness.put(f"/customers/ann/{resource}", GOODS)
        harness.advance_clock(days=31)
        error = await harness.post(f"/{resource}s/{draft['id']}/cancel", expected_status=409)
        assert error["code"] == f"{resource.replace('-', '_')}_not_open"
        assert (await harness.put(f"/customers/ann/{resource}", GOODS))["id"] != draft["id"]
        assert (await harness.get(f"/{resource}s/{draft['id']}"))["status"] == "expired"


async def test_first_suspension_rejects_an_order_whose_batch_has_started(harness):
    """No order passes after a suspension has committed, whatever its batch read earlier."""
    db = harness.db

    def make_suspension_command(customer_id):
        return lambda uow: uow.update(
            enable_settlement_hooks(uow, customer_id), suspended_at=uow.now
        )

    async with db.open_transaction() as conn:
        uow = UnitOfWork(db.clock(), db.settings, db.cipher, takes_locks=True)
        await execute_commands(conn, uow, [lambda uow: is_ordering_paused(uow, "bob")])
        for customer_id, expected in [("ann", "customer_suspended"), ("bob", None)]:
            (suspension,) = await db.commit_batch([make_suspension_command(customer_id)])
            command = make_order_command("key", customer_id, plan=None, **GOODS)
            (order,) = await execute_commands(conn, uow, [command])
            is_suspended = not isinstance(suspension, BaseException)
            assert (is_suspended, getattr(order, "code", None)) == (bool(expected), expected)


async def test_suspended_customer_cannot_start_a_payment_for_an_existing_order(harness, stripe):
    order = await harness.create_order()
    await harness.put("/customers/ann/suspension", SUSPENSION)
    path = f"/orders/{order['id']}/payments"
    error = await harness.post(path, {"provider": "stripe"}, expected_status=409)
    assert (error["code"], dict(stripe.call_counts)) == ("customer_suspended", {})


async def test_checkout_without_return_url_redirects_to_a_public_page(harness, stripe):
    await harness.create_checkout(await harness.create_order())
    (checkout,) = stripe.checkouts.values()
    assert checkout.request["success_url"] == f"{harness.url}/v1/webhooks/checkout/return"
    async with harness.http.get(checkout.request["success_url"]) as response:
        assert (response.status, "Checkout complete" in await response.text()) == (200, True)


async def test_live_checkout_needs_a_return_url_or_a_public_url(harness_factory):
    harness = await harness_factory("live")
    async with FakeStripe() as stripe:
        await harness.put("/providers/stripe", stripe.config)
        path = f"/orders/{(await harness.create_order())['id']}/payments"
        error = await harness.post(path, {"provider": "stripe"}, expected_status=422)
        assert (error["code"], await harness.count_rows("payment_intents")) == (
            "return_url_required",
            0,
        )
        await harness.put("/providers/stripe", {"settings": {"return_url": stripe.url}})
        await harness.post(path, {"provider": "stripe"})
