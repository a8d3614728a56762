"""Gifts, access codes and referrals."""

import asyncio

from tests.commerce.support import (
    buy_plan,
    get_remaining_days,
    issue_access_code,
    put_plan,
    redeem_code,
    refund_and_drain,
)

REFERRAL_PROGRAM = {
    "referrer_reward": {"EUR": 500},
    "invitee_reward": {"EUR": 200},
    "expires_in_days": 30,
}


async def get_redemption_error_code(harness, code, customer_id="bob", expected_status=409):
    return (await redeem_code(harness, code, customer_id, expected_status=expected_status))["code"]


async def issue_gift_code(harness, order):
    return (await harness.post(f"/orders/{order['id']}/gift-code"))["code"]


async def create_referral(harness, customer_id, referrer_id, **options):
    body = {"customer_id": customer_id, "referrer_id": referrer_id}
    return await harness.post("/referrals", body, **options)


async def test_a_gift_is_redeemed_once_and_a_refund_revokes_its_code_or_its_period(harness):
    await put_plan(harness)
    await harness.credit_wallet(2000)
    claimed_order, unclaimed_order = (
        await buy_plan(harness, "gift"),
        await buy_plan(harness, "gift"),
    )
    unpaid_order = await buy_plan(harness, "gift")
    await harness.post(f"/orders/{unpaid_order['id']}/gift-code", expected_status=409)
    replaced_code, code, unclaimed_code = [
        await issue_gift_code(harness, order)
        for order in (claimed_order, claimed_order, unclaimed_order)
    ]
    for table in ("access_codes", "events", "audit_log"):
        assert code[:11] not in str(await harness.execute_sql(f"SELECT t::text FROM {table} t"))

    assert (
        await get_redemption_error_code(harness, replaced_code, expected_status=422)
        == "code_unknown"
    )
    await redeem_code(harness, code.lower().replace("-", " ").replace("0", "o"), "bob")
    await refund_and_drain(harness, claimed_order)
    await refund_and_drain(harness, unclaimed_order)
    assert await get_redemption_error_code(harness, code) == "code_already_redeemed"
    assert await get_redemption_error_code(harness, unclaimed_code) == "code_revoked"
    assert await get_remaining_days(harness, "bob") == 0


async def test_a_gift_cannot_be_redeemed_while_its_refund_is_in_flight(harness, stripe):
    await put_plan(harness)
    order = await buy_plan(harness, "gift")
    await harness.pay_order(stripe, order)
    code = await issue_gift_code(harness, order)
    await harness.post(f"/orders/{order['id']}/refunds", {"reason": "a test"})
    assert await get_redemption_error_code(harness, code) == "code_on_hold"


async def test_inapplicable_code_is_not_consumed(harness):
    await put_plan(harness, price_minor=0)
    await put_plan(harness, "pro")
    order = await buy_plan(harness)
    code = await issue_access_code(harness, "pro", days=3)
    assert await get_redemption_error_code(harness, code, "ann") == "subscription_limit_reached"
    redemption_body = {"code": code, "entitlement_id": order["entitlement_id"]}
    await harness.post("/customers/ann/redemptions", redemption_body)
    assert await get_remaining_days(harness) == 33


async def test_a_batch_expires_and_can_be_revoked(harness):
    await put_plan(harness)
    body = {"plan": "basic", "count": 1000, "reason": "a fair", "expires_at": "2999-01-01"}
    batch = await harness.post("/access-code-batches", body)
    codes = [access_code["code"] for access_code in batch["codes"]]
    assert len(set(codes)) == 1000
    await redeem_code(harness, codes[0])

    harness.advance_clock(days=366 * 1000)
    assert await get_redemption_error_code(harness, codes[1]) == "code_expired"
    harness.advance_clock(days=-366 * 1000)
    revocation = await harness.post(
        f"/access-code-batches/{batch['id']}/revoke", {"reason": "leaked"}
    )
    assert (revocation["revoked"], await get_redemption_error_code(harness, codes[1])) == (
        999,
        "code_revoked",
    )


async def test_failed_redemptions_are_rate_limited_under_concurrency(harness):
    await put_plan(harness)
    code = await issue_access_code(harness)
    attempts = (
        get_redemption_error_code(harness, f"guess{index}", "ann", expected_status=422)
        for index in range(9)
    )
    error_codes = await asyncio.gather(*attempts, return_exceptions=True)
    assert error_codes.count("code_unknown") == 5
    assert await get_redemption_error_code(harness, code, "ann", 429) == "too_many_guesses"
    harness.advance_clock(minutes=15)
    assert (await redeem_code(harness, code))["status"] == "active"


async def test_referrer_and_invitee_are_rewarded_once_for_the_first_provider_paid_order(
    harness, stripe
):
    await harness.put("/referral-program", REFERRAL_PROGRAM)
    earlier_order = await harness.create_order()
    await create_referral(harness, "ann", "bob")
    assert (await create_referral(harness, "ann", "cy", expected_status=409))[
        "code"
    ] == "already_referred"
    assert (await create_referral(harness, "cy", "cy", expected_status=422))[
        "code"
    ] == "self_referral"
    await harness.credit_wallet(50, cash=True)
    await harness.create_order(50)
    assert (await harness.get_wallet("bob"))["balance_minor"] == 0

    await harness.pay_order(stripe, earlier_order)
    await harness.pay_order(stripe, await harness.create_order(use_wallet=False))
    assert [
        (await harness.get_wallet(customer_id))["promotional_minor"]
        for customer_id in ("bob", "ann")
    ] == [
        500,
        200,
    ]

    await harness.pay_order(stripe, await harness.create_order(customer_id="dee"))
    assert (await create_referral(harness, "dee", "bob", expected_status=409))[
        "code"
    ] == "referral_too_late"
    harness.advance_clock(days=31)
    assert (await harness.get_wallet("bob"))["available_minor"] == 0


async def test_refund_revokes_all_unspent_referral_rewards(harness, stripe):
    await harness.put("/referral-program", REFERRAL_PROGRAM)
    await create_referral(harness, "ann", "bob")
    order = await harness.create_order()
    await harness.pay_order(stripe, order)
    await harness.create_order(100, customer_id="bob")

    await refund_and_drain(harness, order)
    await harness.run_maintenance_tasks("expire_credits")
    assert [
        (await harness.get_wallet(customer_id))["balance_minor"] for customer_id in ("bob", "ann")
    ] == [0, 0]
    assert await harness.get_balances() == {"customer_debt": 100, "platform_clearing": 100}
    assert [
        referral["status"]
        for referral in await harness.list_resources("/referrals?referrer_id=bob")
    ] == ["revoked"]


async def test_revoked_reward_is_not_restored_when_its_hold_is_released(harness, stripe):
    await harness.put("/referral-program", REFERRAL_PROGRAM)
    await create_referral(harness, "ann", "bob")
    order = await harness.create_order()
    await harness.pay_order(stripe, order)
    pending_order = await harness.create_order(9000, customer_id="bob")

    await refund_and_drain(harness, order)
    await harness.post(f"/orders/{pending_order['id']}/cancel")
    assert (await harness.get_wallet("bob"))["available_minor"] == 0
    await harness.run_maintenance_tasks("expire_credits")
    assert await harness.get_balances() == {}
