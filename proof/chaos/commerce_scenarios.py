"""Scenarios for subscriptions, promotions, carts and funds."""

import asyncio

from proof.chaos.http_client import CheckFailure
from proof.chaos.scenarios import STRIPE_PROVIDERS, define_scenario

PLAN_NAME, PLAN_MINOR, PLAN_DAYS, TRIAL_DAYS = "monthly", 900, 30, 7
PLAN_FIELDS = {"plan": PLAN_NAME}
PREMIUM_PLAN_NAME, PREMIUM_PLAN_MINOR = "premium", 2700
SHARED_FUND_NAME = "common"


async def create_plans_and_fund(api, currencies):
    for name, price_minor in (PLAN_NAME, PLAN_MINOR), (PREMIUM_PLAN_NAME, PREMIUM_PLAN_MINOR):
        prices = dict.fromkeys(currencies, price_minor)
        plan_body = {"prices": prices, "period_days": PLAN_DAYS, "trial_days": TRIAL_DAYS}
        await api.call_api("PUT", f"/plans/{name}", plan_body)
    await api.call_api("PUT", f"/funds/{SHARED_FUND_NAME}", {"currency": "EUR"})


async def _purchase_period(context, operation):
    order, payment, expected_payment = await context.create_and_pay_order(
        operation, PLAN_MINOR, item_fields=PLAN_FIELDS
    )
    context.model.subscription_days[context.customer_id] += PLAN_DAYS
    await context.wait_for_settlement(order)
    return payment, expected_payment


@define_scenario(5)
async def extend_subscription_concurrently(context):
    await _purchase_period(context, "purchase")
    if context.is_sampled(0.5):
        [(payment, expected_payment), _] = await asyncio.gather(
            _purchase_period(context, "extension"), _purchase_period(context, "extension")
        )
        if context.provider in STRIPE_PROVIDERS and context.is_sampled(0.5):
            await context.refund_payment(payment, expected_payment, PLAN_MINOR)
            context.model.subscription_days[context.customer_id] -= PLAN_DAYS


async def create_upgrade_order(context, *, is_immediate):
    """Subscribe, then race two upgrades, and return the unpaid order of the accepted one."""
    await _purchase_period(context, "purchase")
    order_fields = context.build_order_fields("upgrade")
    body = order_fields | {"plan": PREMIUM_PLAN_NAME, "apply": "now" if is_immediate else None}
    response = await context.race_requests("/orders", body, ["plan_change_pending"])
    # A run uses less than one minor unit of a period.
    expected_discounts_minor = (PLAN_MINOR - 1, PLAN_MINOR) if is_immediate else (0,)
    if (discount_minor := response["discount_minor"]) not in expected_discounts_minor:
        raise CheckFailure(f"discount_minor is {discount_minor}, not in {expected_discounts_minor}")
    context.model.plans[context.customer_id] = PREMIUM_PLAN_NAME
    context.model.subscription_days[context.customer_id] += 0 if is_immediate else PLAN_DAYS
    total_minor = PREMIUM_PLAN_MINOR - discount_minor
    return context.model.add_order(
        response["id"], *order_fields.values(), total_minor, use_wallet=False
    )


@define_scenario(5)
async def upgrade_plan_concurrently(context):
    order = await create_upgrade_order(context, is_immediate=context.is_sampled(0.6))
    context.pay_checkout(order, await context.create_checkout(order))
    await context.wait_for_settlement(order)


@define_scenario(3)
async def downgrade_plan_immediately(context):
    """The unused value pays for the new plan, and the rest of it lengthens the period."""
    order, _, _ = await context.create_and_pay_order(
        "purchase", PREMIUM_PLAN_MINOR, item_fields={"plan": PREMIUM_PLAN_NAME}
    )
    await context.wait_for_settlement(order)
    order_fields = context.build_order_fields("downgrade")
    response = await context.post_request("/orders", order_fields | PLAN_FIELDS | {"apply": "now"})
    context.model.add_order(response["id"], *order_fields.values(), 0, use_wallet=False)
    context.model.plans[context.customer_id] = PLAN_NAME
    context.model.subscription_days[context.customer_id] += (
        PLAN_DAYS * PREMIUM_PLAN_MINOR // PLAN_MINOR
    )


@define_scenario(1)
async def start_trials_concurrently(context):
    order_fields = context.build_order_fields("trial")
    response = await context.race_requests(
        "/orders", order_fields | PLAN_FIELDS, ["trial_already_used"]
    )
    context.model.add_order(response["id"], *order_fields.values(), 0, use_wallet=False)
    context.model.subscription_days[context.customer_id] += TRIAL_DAYS


@define_scenario(2)
async def redeem_last_promotion_concurrently(context):
    promo_code, price_minor = f"LAST-{context.number}", 2 * context.generate_price_minor()
    await context.api.call_api(
        "PUT", f"/promotions/{promo_code}", {"percent_bps": 5000, "max_redemptions": 1}
    )
    body = {"operation": "goods", "currency": context.currency, "subtotal_minor": price_minor}
    bodies = [
        body | {"customer_id": f"{context.customer_id}-{suffix}", "promo_code": promo_code}
        for suffix in "ab"
    ]
    responses = await asyncio.gather(
        *(
            context.api.post_request("/orders", order_body, allowed_error_codes=["promo_exhausted"])
            for order_body in bodies
        )
    )
    if responses.count(None) != 1:
        raise CheckFailure(
            f"{promo_code} has max_redemptions=1, but {responses.count(None)} of 2 orders failed"
        )
    accepted_order = responses[0] or responses[1]
    order_fields = accepted_order["id"], accepted_order["customer_id"], "goods", context.currency
    order = context.model.add_order(*order_fields, price_minor // 2, use_wallet=False)
    context.pay_checkout(order, await context.create_checkout(order))
    await context.wait_for_settlement(order)


@define_scenario(4)
async def purchase_cart_during_top_up(context):
    cart_body = {"operation": "purchase", "currency": context.currency} | PLAN_FIELDS
    cart = await context.api.call_api("PUT", f"/customers/{context.customer_id}/cart", cart_body)
    await context.create_and_pay_order("topup", PLAN_MINOR + context.generate_price_minor())
    if context.is_sampled(0.5):
        await asyncio.sleep(context.rng.random())
        await context.api.post_request(
            f"/carts/{cart['id']}/purchase", allowed_error_codes=["insufficient_funds"]
        )
    cart = await context.api.poll_until(
        f"/carts/{cart['id']}", lambda response: response["order_id"]
    )
    order_fields = cart["order_id"], context.customer_id, "purchase", context.currency
    context.model.add_order(*order_fields, PLAN_MINOR, use_wallet=True)
    context.model.subscription_days[context.customer_id] += PLAN_DAYS


@define_scenario(4, STRIPE_PROVIDERS)
async def contribute_to_shared_fund(context):
    context.sample_shared_customer()
    order, payment, expected_payment = await context.create_and_pay_order(
        fund_share=(SHARED_FUND_NAME, context.rng.randint(1, 200))
    )
    await context.wait_for_settlement(order)
    if context.is_sampled(0.3):
        await context.refund_payment(payment, expected_payment, expected_payment.amount_minor)


@define_scenario(2)
async def create_fund_expenses_concurrently(context):
    fund_name, orders = f"fund-{context.number}", []
    await context.api.call_api("PUT", f"/funds/{fund_name}", {"currency": context.currency})
    for member in "ab":
        context.customer_id = f"member-{context.number}-{member}"
        orders.append(
            (
                await context.create_and_pay_order(
                    fund_share=(fund_name, context.rng.randint(50, 200))
                )
            )[0]
        )
    for order in orders:
        await context.wait_for_settlement(order)
    amount_minor = sum(order.fund_share[1] for order in orders) * 2 // 3
    mode = context.rng.choice(("even", "random"))
    body = {"amount_minor": amount_minor, "mode": mode, "reason": "hosting"}
    await context.race_requests(f"/funds/{fund_name}/expenses", body, ["insufficient_fund_balance"])
    context.model.apply_fund_expense(fund_name, context.currency, amount_minor)
