"""The catalog, entitlements, limits and trials."""

from tests.commerce.support import (
    build_selection,
    buy_plan,
    create_subscription,
    get_purchase_error_code,
    get_remaining_days,
    get_subscription,
    list_event_types,
    put_plan,
)


async def test_an_order_keeps_the_version_that_it_was_priced_at(harness, stripe):
    assert (await put_plan(harness, limits={"seats": 2}))["version"] == 1
    assert (await put_plan(harness, "BASIC", limits={"seats": 2}))["version"] == 1
    order = await buy_plan(harness)
    assert (await put_plan(harness, price_minor=5, period_days=1))["version"] == 2
    await harness.pay_order(stripe, order)

    assert (await get_subscription(harness))["limits"] == {"seats": 2}
    assert await get_remaining_days(harness) == 30
    assert [plan["version"] for plan in await harness.list_resources("/plans")] == [2]
    assert [plan["version"] for plan in await harness.list_resources("/plans/basic/versions")] == [
        2,
        1,
    ]


async def test_quotes_and_rejected_orders_have_no_side_effects(harness):
    await put_plan(harness)
    await put_plan(harness, "old", on_sale=False)
    await harness.put("/promotions/ten", {"percent_bps": 1000, "max_redemptions": 1})
    await harness.credit_wallet(300)
    quote = await harness.post("/quotes", build_selection(customer_id="ann", promo_code="ten"))
    assert [quote[f"{part}_minor"] for part in ("total", "wallet", "external")] == [900, 300, 600]

    assert (
        await get_purchase_error_code(harness, plan="none", expected_status=404) == "plan_not_found"
    )
    assert await get_purchase_error_code(harness, plan="old") == "plan_not_on_sale"
    assert (
        await get_purchase_error_code(harness, currency="USD", expected_status=422)
        == "currency_not_offered"
    )
    assert (
        await get_purchase_error_code(harness, subtotal_minor=1, expected_status=422)
        == "invalid_request"
    )
    assert (
        await get_purchase_error_code(harness, "goods", subtotal_minor=1, expected_status=422)
        == "invalid_request"
    )
    assert await get_purchase_error_code(harness, "extension") == "no_subscription"
    assert await get_purchase_error_code(harness, "trial") == "trial_not_offered"
    assert (
        await harness.count_rows("orders"),
        (await harness.get_wallet())["available_minor"],
    ) == (0, 300)


async def test_extension_in_any_currency_starts_at_the_later_of_now_and_expiry(harness):
    await put_plan(harness, prices={"EUR": 1000, "USD": 1200})
    await create_subscription(harness, 2000)
    await harness.credit_wallet(1200, currency="USD")
    harness.advance_clock(days=10)
    await buy_plan(harness, "extension", currency="USD")
    assert await get_remaining_days(harness) == 50

    harness.advance_clock(days=70)
    assert (await get_subscription(harness))["status"] == "ended"
    await buy_plan(harness, "renewal", plan=None)
    assert (await get_remaining_days(harness), (await get_subscription(harness))["status"]) == (
        30,
        "active",
    )


async def test_ending_and_ended_events_are_each_emitted_once(harness):
    await put_plan(harness)
    await create_subscription(harness)
    for days in (26, 2, 1, 2, 1):
        harness.advance_clock(days=days)
        await harness.run_maintenance_tasks("expire_entitlements")
    assert await list_event_types(harness, "entitlement") == ["started", "ending", "ended"]


async def test_operator_extension_and_termination_record_their_reasons(harness):
    await put_plan(harness)
    path = f"/entitlements/{(await create_subscription(harness))['entitlement_id']}"
    await harness.post(f"{path}/extend", {"days": 5, "reason": "outage"})
    assert await get_remaining_days(harness) == 35
    assert (await harness.post(f"{path}/end", {"reason": "abuse"}))["status"] == "ended"
    history = [
        (change["action"], change["reason"])
        for change in await harness.list_resources(f"{path}/history")
    ]
    assert history == [("ended", "abuse"), ("extended", "outage"), ("started", None)]


async def test_a_change_at_expiry_takes_effect_when_the_paid_period_is_over(harness):
    await put_plan(harness, limits={"seats": 5})
    await put_plan(harness, "mini", 400, limits={"seats": 1})
    await create_subscription(harness, 1400)
    assert (
        await get_purchase_error_code(harness, "extension", "mini", expected_status=422)
        == "plan_mismatch"
    )
    assert (
        await get_purchase_error_code(harness, "upgrade", expected_status=422) == "plan_unchanged"
    )
    await buy_plan(harness, "downgrade", "mini")
    assert ((await get_subscription(harness))["plan"], await get_remaining_days(harness)) == (
        "basic",
        60,
    )

    harness.advance_clock(days=31)
    assert (await get_subscription(harness))["limits"] == {"seats": 1}
    await harness.run_maintenance_tasks("expire_entitlements")
    assert await list_event_types(harness, "entitlement") == ["started", "extended", "changed"]


async def test_immediate_plan_changes_credit_the_unused_amount_and_keep_free_days(harness):
    for code, price_minor in (("basic", 1000), ("pro", 3000), ("max", 9000)):
        await put_plan(harness, code, price_minor)
    first_order = await create_subscription(harness, 20_000)
    await harness.post(
        f"/entitlements/{first_order['entitlement_id']}/extend", {"days": 5, "reason": "x"}
    )
    harness.advance_clock(days=15, minutes=-5)
    assert (await buy_plan(harness, "upgrade", "pro", apply="now"))["discount_minor"] == 500
    harness.advance_clock(days=15, minutes=-5)
    assert (await buy_plan(harness, "upgrade", "max", apply="now"))["discount_minor"] == 1500

    assert [period["code"] for period in (await get_subscription(harness))["periods"]] == [
        "max",
        "basic",
    ]
    assert await get_remaining_days(harness) == 35
    assert (await buy_plan(harness, "extension", None))["plan"] == "max"


async def test_unpaid_order_counts_toward_the_subscription_limit_until_it_expires(harness, stripe):
    await put_plan(harness)
    expired_order = await buy_plan(harness)
    payment = await harness.create_checkout(expired_order)
    assert await get_purchase_error_code(harness) == "subscription_limit_reached"
    harness.advance_clock(days=2)
    await create_subscription(harness)

    await harness.deliver_webhooks(stripe.pay_checkout(payment["checkout_url"])[0])
    assert (await harness.reload_resource(payment))["classification"] == "unfulfillable"
    assert await get_remaining_days(harness) == 30


async def test_per_plan_limit_applies_and_multiple_subscriptions_require_an_entitlement_id(harness):
    await harness.put("/subscription-limit", {"max_per_customer": None})
    await put_plan(harness, price_minor=0, max_per_customer=2)
    first_order, _ = await buy_plan(harness), await buy_plan(harness)
    assert await get_purchase_error_code(harness) == "subscription_limit_reached"
    assert (
        await get_purchase_error_code(harness, "extension", expected_status=422)
        == "entitlement_ambiguous"
    )
    entitlement_fields = {"entitlement_id": first_order["entitlement_id"]}
    assert (await buy_plan(harness, "extension", **entitlement_fields))["state"] == "paid"
    error_code = await get_purchase_error_code(
        harness, "extension", customer_id="bob", expected_status=404, **entitlement_fields
    )
    assert error_code == "entitlement_not_found"


async def test_customer_has_one_trial_across_all_plans(harness):
    await put_plan(harness, trial_days=7)
    await put_plan(harness, "pro", trial_days=7)
    assert (await buy_plan(harness, "trial"))["state"] == "paid"
    assert (await get_remaining_days(harness), await harness.get_balances()) == (7, {})
    harness.advance_clock(days=8)
    assert await get_purchase_error_code(harness, "trial", "pro") == "trial_already_used"
