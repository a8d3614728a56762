"""Scenarios that span a restore. Each is a generator that yields the `Stage` to continue in.

The model is given only what must be true after the restore.
"""

import enum
from typing import NamedTuple

from proof.chaos.commerce_scenarios import PLAN_MINOR, create_upgrade_order
from proof.chaos.renewal_scenarios import Renewal
from proof.chaos.scenarios import (
    PARTIAL_REFUND_PROVIDERS,
    POLLED_PROVIDERS,
    SAVED_METHOD_PROVIDERS,
    STRIPE_PROVIDERS,
)

LISTING_PROVIDERS = (*STRIPE_PROVIDERS, "yookassa", "cryptopay", "stars")
"""Providers whose API reveals a payment that the database has no record of."""
IDENTIFIED_REFUND_PROVIDERS = (*STRIPE_PROVIDERS, "yookassa")
"""Providers whose API lists a payment's refunds with their metadata."""
QUERYABLE_REFUND_PROVIDERS = (*IDENTIFIED_REFUND_PROVIDERS, "tbank")
"""Providers whose API reveals at least the refunded total of a payment."""


class Stage(enum.Enum):
    PREPARATION = "all processes run; the backup has the results"
    BACKLOG = "the workers are stopped; the backup has pending jobs"
    AFTER_BACKUP = "the workers are still stopped; the restore deletes the results"
    LOST_INTERVAL = "all processes run; no acknowledged webhook is sent again"
    OUTAGE = "all processes are stopped; providers retry their webhooks"
    RESTORED = "all processes run on the backup; providers have expired all idempotency keys"


class RestoreScenario(NamedTuple):
    function: object
    providers: tuple[str, ...] | None
    is_subscriber: bool
    """Whether the customer needs a subscription that is due for renewal."""
    options: dict


RESTORE_SCENARIOS = []


def define_restore_scenario(providers=None, *, is_subscriber=False, **options):
    """Register the decorated function, to be called with `options`."""

    def register_scenario(function):
        RESTORE_SCENARIOS.append(RestoreScenario(function, providers, is_subscriber, options))
        return function

    return register_scenario


async def _wait_for_completion(context, order):
    """Wait on the API, because the service also remembers the events of the lost interval."""
    field_name = "paid_at" if order.operation == "topup" else "fulfilled_at"
    await context.api.poll_until(f"/orders/{order.id}", lambda response: response[field_name])


async def _wait_for_refund(context, refund):
    await context.api.poll_until(
        f"/refunds/{refund['id']}", lambda response: response["status"] == "succeeded"
    )


async def _sample_repeat_time(context):
    """Let a caller repeat its request either during the recovery or after it."""
    if context.is_sampled(0.5):
        await context.api.poll_until("/status", lambda status: not status["held_providers"])


def _exclude_from_model(context):
    context.model.excluded_customer_ids.add(context.customer_id)


# Payments


@define_restore_scenario(payment_stage=Stage.BACKLOG)
@define_restore_scenario([*POLLED_PROVIDERS, "stars"], payment_stage=Stage.LOST_INTERVAL)
@define_restore_scenario(payment_stage=Stage.OUTAGE)
async def pay_backed_up_checkout(context, payment_stage):
    if (operation := context.rng.choice(("goods", "topup", "upgrade"))) == "upgrade":
        order = await create_upgrade_order(context, is_immediate=True)
    else:
        order = await context.create_order(operation)
    payment = await context.create_checkout(order)
    yield payment_stage
    context.pay_checkout(order, payment)
    if payment_stage is Stage.LOST_INTERVAL:
        await _wait_for_completion(context, order)
    yield Stage.RESTORED
    await _wait_for_completion(context, order)


@define_restore_scenario(LISTING_PROVIDERS, is_order_backed_up=True)
@define_restore_scenario(LISTING_PROVIDERS, is_order_backed_up=False)
async def pay_lost_checkout(context, is_order_backed_up):
    _exclude_from_model(context)
    if not is_order_backed_up:
        yield Stage.LOST_INTERVAL
    order = await context.create_order(context.rng.choice(("goods", "topup")))
    if is_order_backed_up:
        yield Stage.LOST_INTERVAL
    context.pay_checkout(order, await context.create_checkout(order))
    await _wait_for_completion(context, order)


@define_restore_scenario(["stripe"])
async def repeat_lost_wallet_order(context):
    _, payment = await context.top_up_wallet()
    order_fields = context.build_order_fields("goods")
    purchase = f"the wallet order of {context.customer_id}"
    body = order_fields | {
        "subtotal_minor": payment.amount_minor,
        "metadata": {"purchase": purchase},
    }
    yield Stage.LOST_INTERVAL
    await context.post_request("/orders", body, idempotency_key=context.number)
    yield Stage.RESTORED
    response = await context.post_request("/orders", body, idempotency_key=context.number)
    context.model.add_order(
        response["id"], *order_fields.values(), payment.amount_minor, use_wallet=True
    )


@define_restore_scenario(PARTIAL_REFUND_PROVIDERS)
async def purchase_and_refund_after_restore(context):
    """Outgoing money must resume by itself."""
    yield Stage.RESTORED
    order, payment, expected_payment = await context.create_and_pay_order()
    await context.wait_for_settlement(order)
    refund = await context.refund_payment(payment, expected_payment, order.external_minor // 3)
    await _wait_for_refund(context, refund)


# Refunds and disputes


@define_restore_scenario(["stripe", "adyen"])
async def cancel_refund_before_backup(context):
    """The workers are stopped, so the cancellation must succeed."""
    order, payment, expected_payment = await context.create_and_pay_order()
    await context.wait_for_settlement(order)
    yield Stage.BACKLOG
    await context.cancel_refund(
        await context.request_refund(payment, expected_payment.amount_minor)
    )


@define_restore_scenario(PARTIAL_REFUND_PROVIDERS, request_stage=Stage.BACKLOG, is_repeated=True)
@define_restore_scenario(
    PARTIAL_REFUND_PROVIDERS, request_stage=Stage.LOST_INTERVAL, is_repeated=True
)
@define_restore_scenario(
    QUERYABLE_REFUND_PROVIDERS, request_stage=Stage.LOST_INTERVAL, is_repeated=False
)
async def pay_refund_in_lost_interval(context, request_stage, is_repeated):
    order, payment, expected_payment = await context.create_and_pay_order()
    await _wait_for_completion(context, order)
    amount_minor = order.external_minor // 4  # the provider would accept it several times
    yield request_stage
    refund = await context.refund_payment(
        payment, expected_payment, amount_minor, idempotency_key=context.number
    )
    if request_stage is Stage.BACKLOG:
        yield Stage.LOST_INTERVAL
    await _wait_for_refund(context, refund)
    yield Stage.RESTORED
    if not is_repeated:
        return
    await _sample_repeat_time(context)
    refund = await context.request_refund(payment, amount_minor, idempotency_key=context.number)
    if context.provider not in IDENTIFIED_REFUND_PROVIDERS:
        await context.wait_for_refund_or_case(refund, expected_payment)
        return
    await _wait_for_refund(context, refund)
    # An equal refund under another key has another purpose, and must be paid.
    refund = await context.refund_payment(payment, expected_payment, amount_minor)
    await _wait_for_refund(context, refund)


@define_restore_scenario(QUERYABLE_REFUND_PROVIDERS)
async def refund_in_dashboard_in_lost_interval(context):
    order, _, expected_payment = await context.create_and_pay_order()
    await _wait_for_completion(context, order)
    yield Stage.LOST_INTERVAL
    context.fake.create_dashboard_refund(expected_payment.reference, order.external_minor // 3)
    context.model.apply_refund(expected_payment, order.external_minor // 3)


@define_restore_scenario(STRIPE_PROVIDERS)
async def lose_dispute_in_lost_interval(context):
    order, _, expected_payment = await context.create_and_pay_order()
    await _wait_for_completion(context, order)
    yield Stage.LOST_INTERVAL
    context.fake.lose_dispute(context.fake.open_dispute(expected_payment.reference).id)
    context.model.apply_lost_dispute(expected_payment)


# Off-session charges and renewals


@define_restore_scenario(SAVED_METHOD_PROVIDERS, request_stage=Stage.BACKLOG)
@define_restore_scenario(SAVED_METHOD_PROVIDERS, request_stage=Stage.LOST_INTERVAL)
async def charge_in_lost_interval(context, request_stage):
    token, order = await context.save_payment_method(), await context.create_order()
    yield request_stage
    await context.request_charge(order, idempotency_key=context.number)
    if request_stage is Stage.BACKLOG:
        yield Stage.LOST_INTERVAL
    context.record_payment(order, (await context.wait_for_charge(token, order.external_minor)).id)
    await _wait_for_completion(context, order)
    yield Stage.RESTORED
    await _sample_repeat_time(context)
    await context.request_charge(order, idempotency_key=context.number)
    await _wait_for_completion(context, order)


@define_restore_scenario(SAVED_METHOD_PROVIDERS, is_subscriber=True, wallet_minor=0)
@define_restore_scenario(SAVED_METHOD_PROVIDERS, is_subscriber=True, wallet_minor=PLAN_MINOR // 3)
@define_restore_scenario(["stripe"], is_subscriber=True, wallet_minor=2 * PLAN_MINOR)
async def renew_in_lost_interval(context, wallet_minor):
    renewal = Renewal(context, wallet_minor)
    await renewal.prepare_funds()
    yield Stage.BACKLOG
    await renewal.enable_renewal()
    yield Stage.LOST_INTERVAL
    await renewal.wait_for_fulfillment()
    yield Stage.RESTORED
    renewal.record_order(await renewal.wait_for_fulfillment())


@define_restore_scenario(SAVED_METHOD_PROVIDERS, is_subscriber=True)
async def renew_with_lost_wallet_credit(context):
    """The restore deletes the credit, so the charge no longer covers the price."""
    _exclude_from_model(context)
    renewal, credit_minor = Renewal(context, 0), PLAN_MINOR // 3
    await renewal.prepare_funds()
    yield Stage.BACKLOG
    await renewal.enable_renewal()
    yield Stage.AFTER_BACKUP
    body = {"currency": context.currency, "amount_minor": credit_minor, "reason": "goodwill"}
    await context.post_request(f"/customers/{context.customer_id}/wallet-adjustments", body)
    yield Stage.LOST_INTERVAL
    await renewal.wait_for_fulfillment(credit_minor)
