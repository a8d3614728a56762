"""Effects of each payment classification on a goods order and on a top-up."""

import pytest


def get_classifications(payment):
    return [event["type"] for event in payment["events"] if event["type"] != "created"]


async def list_open_case_amounts(harness):
    rows = await harness.execute_sql("SELECT type, amount_minor FROM cases WHERE status = 'open'")
    return [tuple(row) for row in rows]


async def test_settlement_commits_entries_state_fulfillment_event_and_notification(harness, stripe):
    order = await harness.create_order(1000)
    payment = await harness.pay_order(stripe, order)

    order = await harness.reload_resource(order)
    assert (order["state"], order["paid_minor"], len(order["fulfillments"])) == ("paid", 1000, 1)
    assert (payment["status"], get_classifications(payment)) == ("succeeded", ["paid"])
    assert await harness.get_balances() == {"provider_clearing": 1000, "platform_clearing": 1000}
    assert await harness.count_rows("events WHERE type = 'order.paid'") == 1
    assert await harness.count_rows("notices") == 1


async def test_the_wallet_pays_first_and_the_provider_the_rest(harness, stripe):
    await harness.credit_wallet(300, cash=True)
    order = await harness.create_order(1000, discount_minor=100)
    assert (order["wallet_minor"], order["external_minor"]) == (300, 600)
    assert (await harness.get_wallet())["available_minor"] == 0

    await harness.pay_order(stripe, order)
    assert (await harness.reload_resource(order))["paid_minor"] == 900
    assert (await harness.get_wallet())["balance_minor"] == 0


@pytest.mark.parametrize(
    ("paid_minor", "classification"), [(999, "underpayment"), (1001, "overpayment")]
)
async def test_wrong_amount_is_posted_as_unapplied_and_grants_nothing(
    harness, stripe, paid_minor, classification
):
    order = await harness.create_order(1000)
    payment = await harness.pay_order(stripe, order, paid_minor)

    order = await harness.reload_resource(order)
    assert (order["state"], order["fulfillments"], get_classifications(payment)) == (
        "pending",
        [],
        [classification],
    )
    assert await harness.get_balances() == {
        "provider_clearing": paid_minor,
        "unapplied": paid_minor,
    }
    assert await list_open_case_amounts(harness) == [(classification, paid_minor)]


@pytest.mark.parametrize("paid_minor", [999, 1000, 1001])
async def test_topup_credits_exactly_the_received_amount(harness, stripe, paid_minor):
    await harness.credit_wallet(50)
    order = await harness.create_order(1000, "topup")
    await harness.pay_order(stripe, order, paid_minor)

    assert order["wallet_minor"] == 0
    assert (await harness.get_wallet())["balance_minor"] == 50 + paid_minor
    assert await list_open_case_amounts(harness) == []


@pytest.mark.parametrize("operation", ["goods", "topup"])
async def test_another_currency_is_unapplied_in_that_currency(harness, stripe, operation):
    payment = await harness.create_checkout(await harness.create_order(1000, operation))
    await harness.deliver_webhooks(*stripe.pay_checkout(payment["checkout_url"], currency="USD"))

    assert await harness.get_balances("EUR") == {}
    assert await harness.get_balances("USD") == {"provider_clearing": 1000, "unapplied": 1000}
    assert await list_open_case_amounts(harness) == [("mismatch", 1000)]


@pytest.mark.parametrize("operation", ["goods", "topup"])
@pytest.mark.parametrize("is_single_batch", [True, False])
async def test_a_second_charge_on_one_checkout_is_its_own_unapplied_payment(
    harness, stripe, operation, is_single_batch
):
    order = await harness.create_order(1000, operation)
    url = (await harness.create_checkout(order))["checkout_url"]
    await (harness.post_webhooks if is_single_batch else harness.deliver_webhooks)(
        *stripe.pay_checkout(url), *stripe.pay_checkout(url)
    )
    await harness.drain_queues()

    payments = (await harness.reload_resource(order))["payments"]
    assert [payment["classification"] for payment in payments] == ["paid", "double_payment"]
    assert (await harness.get_balances())["unapplied"] == 1000


async def test_duplicate_with_a_different_amount_posts_nothing_and_opens_a_case(harness, stripe):
    payment = await harness.pay_order(stripe, await harness.create_order(1000))
    stripe_payment = stripe.payments[payment["provider_reference"]]
    stripe_payment.amount_minor = 1200
    await harness.deliver_webhooks(*stripe.emit_payment_webhooks(stripe_payment))

    assert await harness.get_balances() == {"provider_clearing": 1000, "platform_clearing": 1000}
    assert await list_open_case_amounts(harness) == [("duplicate", 0)]


@pytest.mark.parametrize(
    ("operation", "account"), [("goods", "unapplied"), ("topup", "customer_wallet")]
)
async def test_money_for_a_cancelled_order_is_unfulfillable(harness, stripe, operation, account):
    order = await harness.create_order(1000, operation)
    payment = await harness.create_checkout(order)
    deliveries = stripe.pay_checkout(payment["checkout_url"])
    await harness.post(f"/orders/{order['id']}/cancel")
    await harness.deliver_webhooks(deliveries[0])

    assert get_classifications(await harness.reload_resource(payment)) == ["unfulfillable"]
    assert await harness.get_balances() == {"provider_clearing": 1000, account: 1000}


@pytest.mark.parametrize(
    ("spent_minor", "classification", "expected_state"),
    [(0, "late", "paid"), (1, "wallet_unavailable", "expired")],
)
async def test_late_payment_settles_only_with_sufficient_wallet_funds(
    harness, stripe, spent_minor, classification, expected_state
):
    await harness.credit_wallet(300)
    order = await harness.create_order(1000)
    payment = await harness.create_checkout(order)
    deliveries = stripe.pay_checkout(payment["checkout_url"])
    harness.advance_clock(hours=2)
    assert await harness.run_maintenance_tasks("expire_orders") == {"expire_orders": 1}
    await harness.create_order(spent_minor)
    await harness.deliver_webhooks(deliveries[0])

    assert get_classifications(await harness.reload_resource(payment)) == [classification]
    assert (await harness.reload_resource(order))["state"] == expected_state
    assert (await harness.get_wallet())["balance_minor"] == (299 if spent_minor else 0)
