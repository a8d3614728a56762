"""Fund contributions from orders, and their reversal by refunds and disputes."""


async def list_shortfall_cases(harness):
    rows = await harness.execute_sql(
        "SELECT status, evidence FROM cases WHERE type = 'fund_shortfall'"
    )
    return [(status, evidence["covered_minor"]) for status, evidence in rows]


async def test_only_the_share_of_a_settled_non_test_order_is_credited_to_the_fund(
    harness, stripe, fund_harness
):
    await fund_harness.pay_contribution("ann", 700, 1000)
    test_payment = await fund_harness.pay_contribution("bo", 700, 1000, test=True)
    underpaid_order = await harness.create_order(1000, fund={"name": "club", "amount_minor": 700})
    await harness.pay_order(stripe, underpaid_order, 999)
    await fund_harness.refund_payment(test_payment, 500)

    assert await fund_harness.get_member_balances() == {"ann": 700}
    balances = await harness.get_balances()
    assert (balances["fund"], balances["platform_clearing"]) == (700, 800)


async def test_partial_refunds_totaling_the_payment_reverse_exactly_the_income(
    harness, fund_harness
):
    await harness.credit_wallet(200)
    await fund_harness.pay_contribution("bo", 500)
    payment = await fund_harness.pay_contribution("ann", 100, 1200)
    refunded_totals = []
    for amount_minor in (9, 324, 333, 334):
        await fund_harness.refund_payment(payment, amount_minor)
        refunded_totals.append((await fund_harness.get_totals())[1])

    assert refunded_totals == [0, 33, 66, 100]
    assert (await fund_harness.get_member_balances(), await list_shortfall_cases(harness)) == (
        {"ann": 0, "bo": 500},
        [],
    )


async def test_platform_covers_a_member_shortfall_and_is_repaid_first(
    harness, stripe, fund_harness
):
    await fund_harness.pay_contribution("bo", 1000)
    payment = await fund_harness.pay_contribution("ann", 1000)
    await fund_harness.create_expense(1200)
    first_refund_id, second_refund_id = (
        await fund_harness.refund_payment(payment, 700),
        await fund_harness.refund_payment(payment, 300),
    )
    assert (await fund_harness.get_member_balances(), await list_shortfall_cases(harness)) == (
        {"ann": 0, "bo": 400},
        [("open", 600)],
    )
    assert (await harness.get("/funds/club/members/ann"))["refunded_minor"] == 400
    assert (await harness.get_balances())["platform_clearing"] == -600

    await harness.deliver_webhooks(*stripe.fail_refund(first_refund_id))
    assert (await fund_harness.get_member_balances())["ann"] == 100
    await harness.deliver_webhooks(*stripe.fail_refund(second_refund_id))
    assert await fund_harness.get_totals() == (2000, 0, 1200, 800)
    assert [status for status, _ in await list_shortfall_cases(harness)] == ["resolved"]


async def test_lost_dispute_reverses_the_fund_share(harness, stripe, fund_harness):
    payment = await fund_harness.pay_contribution("ann", 600, 1000)
    dispute = stripe.open_dispute(payment["provider_reference"], 500)
    await harness.deliver_webhooks(*dispute, *stripe.withdraw_dispute_funds(dispute.id))
    await harness.deliver_webhooks(*stripe.lose_dispute(dispute.id))
    assert await fund_harness.get_totals() == (600, 300, 0, 300)
