"""The workload: actions of customers, operators and banks. Scenarios are sampled by weight."""

import asyncio
from typing import NamedTuple

STRIPE_PROVIDERS = ("stripe", "stripe-fees")
CARD_PROVIDERS = (*STRIPE_PROVIDERS, "adyen")
PARTIAL_REFUND_PROVIDERS = (*CARD_PROVIDERS, "yookassa", "tbank")
POLLED_PROVIDERS = (*STRIPE_PROVIDERS, "yookassa", "tbank", "cryptopay")
EXCESS_REFUND_CODES = ("refund_too_large", "nothing_to_refund", "payment_disputed")
SAVED_METHOD_PROVIDERS = (*STRIPE_PROVIDERS, "yookassa")
REFUND_BATCH_SIZE = 5


class Scenario(NamedTuple):
    function: object
    weight: int
    providers: tuple[str, ...] | None
    """None allows any provider."""


SCENARIOS = []


def define_scenario(weight, providers=None):
    def register_scenario(function):
        SCENARIOS.append(Scenario(function, weight, providers))
        return function

    return register_scenario


# Payments


@define_scenario(22)
async def purchase_goods(context):
    context.sample_shared_customer()
    order, _, _ = await context.create_and_pay_order()
    await context.wait_for_settlement(order)


@define_scenario(4)
async def add_wallet_funds(context):
    context.sample_shared_customer()
    await context.top_up_wallet()


@define_scenario(3, CARD_PROVIDERS)
async def pay_after_decline(context):
    order = await context.create_order()
    payment = await context.create_checkout(order)
    context.fake.decline_checkout(payment["checkout_url"])
    context.pay_checkout(order, payment)
    await context.wait_for_settlement(order)


@define_scenario(5, ["stripe"])
async def drop_some_webhooks(context):
    order = await context.create_order()
    deliveries = context.fake.pay_checkout((await context.create_checkout(order))["checkout_url"])
    context.state.webhook_sender.drop_deliveries(context.rng.sample(deliveries, 2))
    context.record_payment(order, deliveries.id)
    await context.wait_for_settlement(order)


@define_scenario(3, POLLED_PROVIDERS)
async def drop_all_webhooks(context):
    """Polling would take minutes to find the payment, so an operator reconciles it immediately."""
    order = await context.create_order()
    payment = await context.create_checkout(order)
    deliveries = context.fake.pay_checkout(payment["checkout_url"])
    context.state.webhook_sender.drop_deliveries(deliveries)
    context.record_payment(order, deliveries.id)
    await context.post_request(f"/payments/{payment['id']}/reconcile")
    await context.wait_for_settlement(order)


@define_scenario(6, STRIPE_PROVIDERS)
async def adopt_payment_during_webhooks(context):
    context.sample_shared_customer()
    order = await context.create_order(is_late=context.is_sampled(0.4))
    if order.is_late:
        await asyncio.sleep(1.05)
    deliveries = context.fake.create_direct_payment(order.external_minor)
    context.record_payment(order, deliveries.id)
    await asyncio.sleep(context.rng.choice((0, 0.1, 1)) * context.rng.random())
    body = {"provider": context.provider, "provider_reference": deliveries.id}
    await context.post_request(f"/orders/{order.id}/payments", body)
    await context.wait_for_settlement(order)


@define_scenario(6, SAVED_METHOD_PROVIDERS)
async def charge_saved_method(context):
    token, order = await context.save_payment_method(), await context.create_order()
    await context.request_charge(order)
    context.record_payment(order, (await context.wait_for_charge(token, order.external_minor)).id)
    await context.wait_for_settlement(order)


@define_scenario(1, ["stripe"])
async def create_external_payment(context):
    context.state.external_payments.add(
        (context.provider, context.fake.create_direct_payment(context.generate_price_minor()).id)
    )


@define_scenario(1, ["stripe"])
async def send_malformed_event(context):
    context.fake.emit_event("payment_intent.succeeded", {"id": f"pi_malformed_{context.number}"})
    context.state.malformed_event_ids.add(context.fake.events[-1]["id"])


# Payments that do not match their order


@define_scenario(6, CARD_PROVIDERS)
async def pay_wrong_amount_or_currency(context):
    order = await context.create_order(context.rng.choice(("goods", "goods", "topup")))
    payment = await context.create_checkout(order)
    delta_minor, currency = context.rng.choice(((-100, None), (100, None), (0, "USD")))
    expected_payment = context.pay_checkout(
        order, payment, order.external_minor + delta_minor, currency
    )
    await (
        context.wait_for_settlement(order)
        if expected_payment.is_applied
        else context.resolve_unapplied_case(payment, expected_payment)
    )


@define_scenario(3, CARD_PROVIDERS)
async def pay_twice_concurrently(context):
    order = await context.create_order(context.rng.choice(("goods", "topup")))
    first_payment = await context.create_checkout(order)
    second_payment = (
        first_payment if context.is_sampled(0.5) else await context.create_checkout(order)
    )
    context.pay_checkout(order, first_payment)
    context.pay_checkout(order, second_payment)
    await context.wait_for_settlement(order)


@define_scenario(3, STRIPE_PROVIDERS)
async def pay_cancelled_order(context):
    has_wallet = context.is_sampled(0.5)
    wallet_minor = (await context.top_up_wallet())[1].amount_minor if has_wallet else 0
    order = await context.create_order(
        "goods", wallet_minor + context.generate_price_minor(), use_wallet=True
    )
    payment = await context.create_checkout(order)
    await context.cancel_order(order)
    if has_wallet:
        await context.create_order("goods", wallet_minor, use_wallet=True)
    await context.resolve_unapplied_case(payment, context.pay_checkout(order, payment))


# Wallets


@define_scenario(5, PARTIAL_REFUND_PROVIDERS)
async def pay_partly_from_wallet(context):
    _, top_up_payment = await context.top_up_wallet()
    order, _, expected_payment = await context.create_and_pay_order(
        "goods", top_up_payment.amount_minor + context.generate_price_minor(), use_wallet=True
    )
    await context.wait_for_settlement(order)
    if context.is_sampled(0.5):
        await context.post_request(f"/orders/{order.id}/refunds", {"reason": "returned"})
        context.model.apply_refund(expected_payment, expected_payment.amount_minor)
        context.model.refund_wallet_amount(order)


@define_scenario(4)
async def request_withdrawals_concurrently(context):
    amount_minor = (await context.top_up_wallet())[1].amount_minor * 2 // 3
    body = {"currency": context.currency, "amount_minor": amount_minor}
    path = f"/customers/{context.customer_id}/withdrawals"
    withdrawal = await context.race_requests(path, body, ["insufficient_funds"])
    if decision := context.rng.choice(("pay", "reject", None)):
        await context.post_request(f"/withdrawals/{withdrawal['id']}/{decision}")
    context.model.apply_withdrawal(context.customer_id, context.currency, amount_minor, decision)


# Refunds and disputes


@define_scenario(12, [*PARTIAL_REFUND_PROVIDERS, "stars"])
async def refund_purchase(context):
    context.sample_shared_customer()
    order, payment, expected_payment = await context.create_and_pay_order()
    await context.wait_for_settlement(order)
    third_minor = expected_payment.amount_minor // 3
    # Two equal refunds must be distinguished from one refund paid twice.
    refund_splits = [expected_payment.amount_minor], [third_minor], [third_minor, third_minor]
    amounts_minor = (
        context.rng.choice(refund_splits)
        if context.provider in PARTIAL_REFUND_PROVIDERS
        else refund_splits[0]
    )
    await asyncio.gather(
        *(
            context.refund_payment(payment, expected_payment, amount_minor)
            for amount_minor in amounts_minor
        )
    )


@define_scenario(4, PARTIAL_REFUND_PROVIDERS)
async def request_refunds_concurrently(context):
    order, payment, expected_payment = await context.create_and_pay_order(
        context.rng.choice(("goods", "topup"))
    )
    await context.wait_for_settlement(order)
    amount_minor = expected_payment.amount_minor * 2 // 3
    body = {"reason": "requested", "amount_minor": amount_minor}
    await context.race_requests(f"/payments/{payment['id']}/refunds", body, EXCESS_REFUND_CODES)
    context.model.apply_refund(expected_payment, amount_minor)


@define_scenario(4, PARTIAL_REFUND_PROVIDERS)
async def refund_in_provider_dashboard(context):
    """Refund immediately, so that the refund's webhooks often precede the payment's."""
    order, payment, expected_payment = await context.create_and_pay_order()
    third_minor = expected_payment.amount_minor // 3
    context.fake.create_dashboard_refund(expected_payment.reference, third_minor)
    context.model.apply_refund(expected_payment, third_minor)
    await context.wait_for_settlement(order)
    if context.is_sampled(0.5):
        refund = await context.refund_payment(payment, expected_payment, third_minor)
        # T-Bank reports only a total, so after a crash the first refund may be a lost send of this.
        if context.provider == "tbank":
            await context.wait_for_refund_or_case(refund, expected_payment)


@define_scenario(3, CARD_PROVIDERS)
async def fail_completed_refund(context):
    order, payment, expected_payment = await context.create_and_pay_order()
    await context.wait_for_settlement(order)
    refund = await context.post_request(
        f"/payments/{payment['id']}/refunds", {"reason": "requested"}
    )
    provider_refunds = context.fake.payments[expected_payment.reference].refunds
    await context.api.poll_until(
        f"/refunds/{refund['id']}",
        lambda _: provider_refunds and provider_refunds[-1].status != "failed",
    )
    context.fake.fail_refund(provider_refunds[-1].id)


@define_scenario(6, PARTIAL_REFUND_PROVIDERS)
async def cancel_refund_during_sending(context):
    order, payment, expected_payment = await context.create_and_pay_order()
    await context.wait_for_settlement(order)
    amount_minor = expected_payment.amount_minor // 2
    refund = await context.request_refund(payment, amount_minor)
    # After the longer delay, only a throttled, deferred or backlogged refund is still unsent.
    await asyncio.sleep(context.rng.choice((0, 0, 0.05, 1)) * context.rng.random())
    if not await context.cancel_refund(refund, allowed_error_codes=["refund_not_cancellable"]):
        context.model.apply_refund(expected_payment, amount_minor)
        context.state.rejected_cancellation_count += 1


@define_scenario(2, PARTIAL_REFUND_PROVIDERS)
async def refund_in_batch(context):
    """Submit a batch whose last item is a duplicate, and sometimes cancel it while it runs."""
    purchases = await asyncio.gather(
        *(context.create_and_pay_order() for _ in range(REFUND_BATCH_SIZE))
    )
    items, expected_refunds = [], []
    for order, payment, expected_payment in purchases:
        await context.wait_for_settlement(order)
        amount_minor = expected_payment.amount_minor // context.rng.choice((1, 3))
        target = context.rng.choice(({"payment_id": payment["id"]}, {"order_id": order.id}))
        items.append(target | {"amount_minor": amount_minor})
        expected_refunds.append((expected_payment, amount_minor))
    body = {"reason": "recall", "items": [*items, items[0]]}
    batch_id = (await context.post_request("/refund-batches", body))["id"]
    context.model.refund_batch_ids.add(batch_id)
    is_cancelled = context.is_sampled(0.5)
    cancelled_numbers = await _cancel_refund_batch(context, batch_id) if is_cancelled else ()
    for number, expected_refund in enumerate(expected_refunds, start=1):
        if number not in cancelled_numbers:
            context.model.apply_refund(*expected_refund)


async def _cancel_refund_batch(context, batch_id):
    """Return the numbers of the items that the finished batch reports as cancelled."""
    api, path = context.api, f"/refund-batches/{batch_id}"
    await asyncio.sleep(context.rng.uniform(0, 0.2))
    await api.post_request(
        f"{path}/cancel",
        {"reason": "requested in error"},
        allowed_error_codes=["refund_batch_completed"],
    )
    await api.poll_until(path, lambda batch: batch["status"] in ("completed", "cancelled"))
    items = (await api.call_api("GET", f"{path}/items?status=cancelled"))["data"]
    context.model.cancelled_refund_ids.update(
        item["refund_id"] for item in items if item["refund_id"]
    )
    return {item["number"] for item in items}


@define_scenario(5, CARD_PROVIDERS)
async def dispute_payment(context):
    context.sample_shared_customer()
    order, _, expected_payment = await context.create_and_pay_order()
    if context.is_sampled(0.5):
        await context.wait_for_settlement(order)
    outcome = context.rng.choice(("inquiry", "won", "lost"))
    dispute_id = context.fake.open_dispute(
        expected_payment.reference, inquiry=outcome == "inquiry"
    ).id
    if outcome != "inquiry":
        context.fake.withdraw_dispute_funds(dispute_id, fee_minor=1500)
    if outcome == "lost":
        context.fake.lose_dispute(dispute_id)
        context.model.apply_lost_dispute(expected_payment)
    else:
        context.fake.win_dispute(dispute_id)


@define_scenario(2, CARD_PROVIDERS)
async def dispute_spent_top_up(context):
    _, expected_payment = await context.top_up_wallet()
    await context.create_order("goods", expected_payment.amount_minor // 2, use_wallet=True)
    context.fake.lose_dispute(context.fake.open_dispute(expected_payment.reference).id)
    context.model.apply_lost_dispute(expected_payment)
