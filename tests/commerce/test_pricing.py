"""Promotions, proration and add-ons."""

from datetime import UTC, datetime, timedelta

import asyncpg
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from ledgerhook.processor.base.currencies import MAX_AMOUNT_MINOR
from ledgerhook.processor.commerce.entitlements.schedule import (
    Span,
    combine_limits,
    schedule_periods,
)
from ledgerhook.processor.commerce.proration import (
    calculate_covered_seconds,
    calculate_prorated_charge,
    calculate_unused_amount,
)
from ledgerhook.processor.commerce.terms import Terms
from tests.commerce.support import (
    adopt_payment,
    buy_plan,
    create_subscription,
    get_purchase_error_code,
    get_subscription,
    put_plan,
    refund_and_drain,
)

NOW = datetime(2027, 1, 1, tzinfo=UTC)
PRICES = st.integers(1, MAX_AMOUNT_MINOR)
PERIODS = st.integers(1, 36_500).map(lambda days: days * 86_400)
REMAINING_DURATIONS = st.timedeltas(timedelta(microseconds=1), timedelta(days=100_000))
LIMITS = st.dictionaries(st.sampled_from("abc"), st.none() | st.integers(0, 10**15))


def build_span(seconds=1, limits=None):
    return Span.from_terms(Terms("basic", 1, seconds, limits or {}), "order", NOW)


@given(st.sampled_from(["none", "seconds", "days"]), PRICES, PERIODS, REMAINING_DURATIONS)
@example("seconds", 1, 36_500 * 86_400, timedelta(seconds=1))
@example("days", MAX_AMOUNT_MINOR, 36_500 * 86_400, timedelta(days=36_500, seconds=-1))
def test_a_prorated_charge_is_rounded_up_and_lies_between_one_and_the_price(
    proration, price_minor, period_seconds, remaining_time
):
    seconds = calculate_covered_seconds(proration, period_seconds, remaining_time)
    charge_minor = calculate_prorated_charge(price_minor, seconds, period_seconds)
    assert 1 <= charge_minor <= price_minor
    assert (
        (charge_minor - 1) * period_seconds < price_minor * seconds <= charge_minor * period_seconds
    )
    assert timedelta(seconds=seconds) >= min(remaining_time, timedelta(seconds=period_seconds))


@given(PRICES, PERIODS, REMAINING_DURATIONS)
def test_unused_amount_never_exceeds_the_paid_amount(paid_minor, period_seconds, remaining_time):
    assert 0 <= calculate_unused_amount(paid_minor, remaining_time, period_seconds) <= paid_minor
    assert (
        calculate_unused_amount(paid_minor, timedelta(seconds=period_seconds), period_seconds)
        == paid_minor
    )


@given(LIMITS, st.lists(LIMITS, max_size=3))
def test_limits_are_summed_and_unlimited_stays_unlimited(plan_limits, addon_limits):
    combined_limits = combine_limits(
        [build_span(limits=plan_limits)], [build_span(limits=limits) for limits in addon_limits]
    )
    for name in "abc":
        limit_values = [limits[name] for limits in (plan_limits, *addon_limits) if name in limits]
        assert combined_limits.get(name, 0) == (None if None in limit_values else sum(limit_values))


@given(st.lists(PERIODS, min_size=1, max_size=5), REMAINING_DURATIONS)
def test_scheduling_periods_preserves_total_duration(durations_seconds, elapsed_time):
    spans = schedule_periods(map(build_span, durations_seconds), NOW)
    assert spans[-1].ends_at == NOW + timedelta(seconds=sum(durations_seconds))
    assert schedule_periods(spans, NOW + elapsed_time) == [
        span for span in spans if span.ends_at > NOW + elapsed_time
    ]


async def get_discount_or_error_code(
    harness, code, operation="purchase", plan="basic", **extra_fields
):
    body = {"customer_id": "ann", "operation": operation, "currency": "EUR", "plan": plan}
    async with harness.http.post(
        f"{harness.url}/v1/admin/quotes",
        json=body | {"promo_code": code} | extra_fields,
        headers={"Authorization": f"Bearer {harness.api_key}"},
    ) as response:
        response_body = await response.json(content_type=None)
    return response_body.get("code") or response_body["discount_minor"]


async def test_a_promotion_applies_only_within_its_scope_and_dates(harness):
    await put_plan(harness, price_minor=999, prices={"EUR": 999, "USD": 999})
    await put_plan(harness, "pro")
    tomorrow = (harness.db.clock() + timedelta(days=1)).isoformat()
    for code, body in {
        "Spring Sale": {"percent_bps": 1500, "ends_at": tomorrow},
        "pro": {"percent_bps": 5000, "plans": ["PRO"]},
        "plans": {"amount_minor": 5000, "currency": "EUR", "scope": "plans"},
        "goods": {"percent_bps": 5000, "scope": "goods"},
        "soon": {"percent_bps": 1, "starts_at": tomorrow},
        "off": {"percent_bps": 1, "active": False},
    }.items():
        await harness.put(f"/promotions/{code}", body)
    goods_fields, not_applicable_code = (
        {"operation": "goods", "plan": None, "subtotal_minor": 200},
        "promo_not_applicable",
    )

    assert await get_discount_or_error_code(harness, " springSALE ") == 149
    assert (
        await get_discount_or_error_code(harness, "springsale", **goods_fields, discount_minor=100)
        == 115
    )
    assert [
        await get_discount_or_error_code(harness, "pro", plan=plan) for plan in ("pro", "basic")
    ] == [500, not_applicable_code]
    assert [
        await get_discount_or_error_code(harness, "plans", currency=currency)
        for currency in ("EUR", "USD")
    ] == [999, not_applicable_code]
    assert [
        await get_discount_or_error_code(harness, code, **goods_fields)
        for code in ("goods", "plans", "pro")
    ] == [
        100,
        not_applicable_code,
        not_applicable_code,
    ]
    assert await get_discount_or_error_code(harness, "goods") == not_applicable_code
    assert (
        await get_discount_or_error_code(
            harness, "springsale", **goods_fields | {"operation": "topup"}
        )
        == "invalid_request"
    )
    error_codes = [
        await get_discount_or_error_code(harness, code) for code in ("soon", "off", "what")
    ]
    assert error_codes == ["promo_not_started", "promo_inactive", "promo_not_found"]
    harness.advance_clock(days=2)
    assert await get_discount_or_error_code(harness, "springsale") == "promo_expired"


async def test_expired_order_releases_its_promotion_redemption_to_another_order(harness, stripe):
    await harness.put(
        "/promotions/two", {"percent_bps": 1, "max_redemptions": 2, "max_per_customer": 1}
    )
    order_fields = {"operation": "goods", "plan": None, "subtotal_minor": 1000, "promo_code": "two"}
    payments = [
        await harness.create_checkout(
            await buy_plan(harness, customer_id=customer_id, **order_fields)
        )
        for customer_id in "ab"
    ]
    assert (
        await get_purchase_error_code(harness, customer_id="a", **order_fields)
        == "promo_already_used"
    )
    assert (
        await get_purchase_error_code(harness, customer_id="c", **order_fields) == "promo_exhausted"
    )
    harness.advance_clock(days=2)
    await harness.run_maintenance_tasks("expire_orders")
    await buy_plan(harness, customer_id="c", **order_fields)

    await harness.deliver_webhooks(
        *(stripe.pay_checkout(payment["checkout_url"])[0] for payment in payments)
    )
    classifications = [
        (await harness.reload_resource(payment))["classification"] for payment in payments
    ]
    assert classifications == ["late", "unfulfillable"]
    assert (await harness.get("/promotions/two"))["redemptions"] == 2


async def test_addon_is_applied_once_despite_duplicate_webhooks(harness, stripe):
    await put_plan(harness, limits={"seats": 2, "traffic": None})
    addon_body = {"prices": {"EUR": 300}, "period_days": 30, "limits": {"seats": 3, "traffic": 9}}
    await harness.put("/addons/seats", addon_body | {"proration": "days"})
    await create_subscription(harness)
    harness.advance_clock(days=20, hours=1)
    order = await buy_plan(harness, "addon", None, addon="seats")
    assert order["subtotal_minor"] == 100
    _, deliveries = await adopt_payment(harness, stripe, order)
    await harness.deliver_webhooks(*deliveries, *deliveries)
    assert (await get_subscription(harness))["limits"] == {"seats": 5, "traffic": None}
    with pytest.raises(asyncpg.UniqueViolationError, match="order_applies_once"):
        await harness.execute_sql(
            "INSERT INTO entitlement_changes SELECT 'chg_x', entitlement_id, customer_id, action,"
            " plan, ends_at, order_id, reason, created_at FROM entitlement_changes"
            " WHERE order_id = $1",
            order["id"],
        )

    await refund_and_drain(harness, order)
    assert (await get_subscription(harness))["limits"] == {"seats": 2, "traffic": None}
    harness.advance_clock(days=10)
    assert (
        await get_purchase_error_code(harness, "addon", None, addon="seats")
        == "subscription_not_active"
    )
