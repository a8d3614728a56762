"""Helpers for the commerce tests."""

from datetime import datetime, timedelta

from ledgerhook.processor.money_movement.orders.lifecycle import create_order
from ledgerhook.processor.money_movement.orders.models import OrderRequest


async def put_plan(harness, code="basic", price_minor=1000, **extra_fields):
    body = {"prices": {"EUR": price_minor}, "period_days": 30}
    return await harness.put(f"/plans/{code}", body | extra_fields)


def build_selection(operation="purchase", plan="basic", **extra_fields):
    return {"operation": operation, "currency": "EUR", "plan": plan} | extra_fields


async def buy_plan(
    harness,
    operation="purchase",
    plan="basic",
    customer_id="ann",
    expected_status=None,
    **extra_fields,
):
    body = build_selection(operation, plan, customer_id=customer_id, **extra_fields)
    return await harness.post("/orders", body, expected_status=expected_status)


async def get_purchase_error_code(harness, *arguments, expected_status=409, **extra_fields):
    return (await buy_plan(harness, *arguments, expected_status=expected_status, **extra_fields))[
        "code"
    ]


async def create_subscription(harness, credit_minor=1000, customer_id="ann"):
    """Credit `credit_minor` to the wallet of `customer_id`, then buy the `basic` plan."""
    await harness.credit_wallet(credit_minor, customer_id, cash=True)
    return await buy_plan(harness, customer_id=customer_id)


async def get_subscription(harness, customer_id="ann"):
    (subscription,) = await harness.list_resources(f"/customers/{customer_id}/entitlements")
    return subscription


async def get_remaining_days(harness, customer_id="ann"):
    ends_at = datetime.fromisoformat((await get_subscription(harness, customer_id))["ends_at"])
    return round((ends_at - harness.db.clock()) / timedelta(days=1))


async def list_event_types(harness, resource_type):
    rows = await harness.execute_sql(
        "SELECT type FROM events WHERE type LIKE $1 ORDER BY id", f"{resource_type}.%"
    )
    return [row["type"].partition(".")[2] for row in rows]


async def refund_and_drain(harness, order, **extra_fields):
    await harness.post(f"/orders/{order['id']}/refunds", {"reason": "a test"} | extra_fields)
    await harness.drain_queues()


def make_order_command(idempotency_key, customer_id="ann", **fields):
    request = OrderRequest(**build_selection(customer_id=customer_id, **fields))
    return lambda uow: create_order(uow, request, idempotency_key)


async def run_in_one_batch(harness, *commands):
    return await harness.db.commit_batch(commands)


def get_result_codes(results):
    return sorted(getattr(result, "code", None) or type(result).__name__ for result in results)


async def issue_access_code(harness, plan="basic", **extra_fields):
    batch = await harness.post(
        "/access-code-batches", {"plan": plan, "reason": "a test"} | extra_fields
    )
    return batch["codes"][0]["code"]


async def redeem_code(harness, code, customer_id="ann", **options):
    return await harness.post(f"/customers/{customer_id}/redemptions", {"code": code}, **options)


async def enable_renewal(harness, order, expected_status=None, **extra_fields):
    body = {"currency": "EUR", "terms": "Renews every 30 days."} | extra_fields
    return await harness.put(
        f"/entitlements/{order['entitlement_id']}/renewal", body, expected_status=expected_status
    )


async def advance_clock_and_renew(harness, **duration):
    harness.advance_clock(**duration)
    await harness.run_maintenance_tasks("renew_subscriptions")
    await harness.drain_queues()


async def adopt_payment(harness, stripe, order):
    """Adopt a direct Stripe payment for `order`; return the payment and its undelivered webhooks.

    Stripe rejects checkout creation after the test clock has been advanced.
    """
    deliveries = stripe.create_direct_payment(order["external_minor"], "EUR")
    adoption = {"provider_reference": deliveries.id, "amount_minor": order["external_minor"]}
    return await harness.create_checkout(order, **adoption), deliveries
