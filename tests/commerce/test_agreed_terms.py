"""A renewal or an order draft buys nothing that is worse than what the customer agreed to."""

import pytest

from tests.commerce.support import (
    advance_clock_and_renew,
    build_selection,
    buy_plan,
    create_subscription,
    enable_renewal,
    put_plan,
)

LIMITS = {"seats": 5, "traffic": None}
# Each change of the plan, and the expected error code.
PLAN_CHANGES = {
    "shorter": ({"period_days": 7}, "terms_changed"),
    "shorter_and_cheaper": ({"period_days": 7, "prices": {"EUR": 500}}, "terms_changed"),
    "lower_limit": ({"limits": LIMITS | {"seats": 4}}, "terms_changed"),
    "finite_limit": ({"limits": LIMITS | {"traffic": 10**6}}, "terms_changed"),
    "removed_limit": ({"limits": {"seats": 5}}, "terms_changed"),
    "higher_price": ({"prices": {"EUR": 1001}}, "price_rose"),
    "other_currency": ({"prices": {"USD": 1000}}, "currency_not_offered"),
    "better": ({"period_days": 31, "limits": LIMITS | {"seats": None}, "name": "New"}, None),
}
# The second list has the rows as 0.1.0 stored them: without `catalog_version_id`.
CUSTOMER_IDS = [f"{prefix}{name}" for prefix in ("", "legacy_") for name in PLAN_CHANGES]
EXPECTED_CODES = [code for _, code in PLAN_CHANGES.values()] * 2


async def change_plans(harness, *tables):
    for table in tables:
        await harness.execute_sql(
            f"UPDATE {table} SET catalog_version_id = NULL WHERE customer_id LIKE 'legacy%'"
        )
    for code in CUSTOMER_IDS:
        await harness.put(f"/plans/{code}", PLAN_CHANGES[code.removeprefix("legacy_")][0])


async def get_renewal_cause(harness, order):
    return (await harness.get(f"/entitlements/{order['entitlement_id']}/renewal"))["cause"]


async def test_renewal_is_not_charged_on_worse_terms(harness):
    orders = []
    for customer_id in CUSTOMER_IDS:
        await put_plan(harness, customer_id, limits=LIMITS)
        await harness.credit_wallet(5000, customer_id)
        orders.append(await buy_plan(harness, plan=customer_id, customer_id=customer_id))
        await enable_renewal(harness, orders[-1])
    await change_plans(harness, "renewals")
    await advance_clock_and_renew(harness, days=28)
    assert [await get_renewal_cause(harness, order) for order in orders] == EXPECTED_CODES
    assert await harness.count_rows("orders WHERE operation = 'renewal'") == 2

    status = await harness.get("/status")
    assert (status["enabled_renewals"], status["failing_renewals"]) == (
        16,
        {"terms_changed": 10, "price_rose": 2, "currency_not_offered": 2},
    )
    await enable_renewal(harness, orders[0])
    await advance_clock_and_renew(harness)
    assert (await harness.get_wallet("shorter"))["balance_minor"] == 3000


async def test_draft_is_not_bought_on_worse_terms(harness):
    carts, sessions = [], []
    for customer_id in CUSTOMER_IDS:
        await put_plan(harness, customer_id, limits=LIMITS)
        choice = build_selection("gift", customer_id)
        carts.append(await harness.put(f"/customers/{customer_id}/cart", choice))
        sessions.append(await harness.put(f"/customers/{customer_id}/checkout-session", choice))
        await harness.credit_wallet(5000, customer_id)
    await change_plans(harness, "carts", "checkout_sessions")
    await harness.run_maintenance_tasks("attend_to_carts")
    codes = [(await harness.get(f"/carts/{cart['id']}"))["blocked_by"] for cart in carts]
    assert (codes, await harness.count_rows("orders")) == (EXPECTED_CODES, 2)
    assert (await harness.get("/status"))["blocked_carts"]["terms_changed"] == 10
    error = await harness.post(
        f"/checkout-sessions/{sessions[0]['id']}/confirm", {}, expected_status=409
    )
    assert (error["code"], error["fields"]) == ("terms_changed", ["period_days"])


@pytest.mark.parametrize("is_legacy", [False, True])
async def test_change_of_plan_renews_only_as_bought_and_blocks_an_extension_cart(
    harness, is_legacy
):
    await put_plan(harness, limits=LIMITS)
    orders = []
    for code, period_days in [("small", 30), ("weekly", 7), ("repriced", 30)]:
        await put_plan(harness, code, 500, period_days=period_days)
        orders.append(await create_subscription(harness, 5000, code))
        await enable_renewal(harness, orders[-1])
        await harness.put(f"/customers/{code}/cart", {"operation": "extension", "currency": "EUR"})
        await buy_plan(harness, "downgrade", code, code)
    await put_plan(harness, "repriced", 600)
    for table in ("renewals", "carts") if is_legacy else ():
        await harness.execute_sql(f"UPDATE {table} SET catalog_version_id = NULL")
    await harness.run_maintenance_tasks("attend_to_carts")
    assert await harness.count_rows("carts WHERE blocked_by = 'terms_changed'") == 3
    await advance_clock_and_renew(harness, days=58)
    causes = [await get_renewal_cause(harness, order) for order in orders]
    assert causes == [None, "terms_changed", "price_rose"]
    assert await harness.count_rows("orders WHERE operation = 'renewal'") == 1


async def test_cart_is_blocked_by_a_lapsed_promotion_or_a_higher_prorated_price(harness):
    await put_plan(harness)
    await create_subscription(harness)
    addon = {"prices": {"EUR": 300}, "period_days": 30, "proration": "days"}
    await harness.put("/addons/seats", addon)
    await harness.put("/promotions/HALF", {"percent_bps": 5000})
    await harness.put("/customers/ann/cart", build_selection("addon", None, addon="seats"))
    await harness.put("/customers/bob/cart", build_selection(promo_code="HALF"))
    await harness.put("/addons/seats", {"prices": {"EUR": 600}})
    await harness.put("/promotions/HALF", {"active": False})
    harness.advance_clock(days=20)
    for customer_id in ("ann", "bob"):
        await harness.credit_wallet(5000, customer_id)
    await harness.run_maintenance_tasks("attend_to_carts")
    assert (await harness.get("/status"))["blocked_carts"] == {
        "terms_changed": 1,
        "promo_inactive": 1,
    }


async def test_new_consent_keeps_a_chosen_maximum_price(harness):
    await put_plan(harness)
    order = await create_subscription(harness)
    await enable_renewal(harness, order, max_price_minor=1200)
    assert (await enable_renewal(harness, order))["max_price_minor"] == 1200
    await put_plan(harness, price_minor=1300)
    await enable_renewal(harness, order, 422)
    assert (await enable_renewal(harness, order, max_price_minor=None))["max_price_minor"] == 1300
