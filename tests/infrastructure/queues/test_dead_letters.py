"""An event that cannot be applied is dead-lettered with a reason, isolated and replayable."""

import pytest

from ledgerhook.processor.money_movement.orders.lifecycle import create_order
from ledgerhook.processor.money_movement.orders.models import OrderRequest
from tests.support import (
    PAID_ORDER_BALANCES,
    build_signed_delivery,
    create_stripe_payment,
    list_webhook_statuses,
    modify_stripe_delivery,
)

ADD_POISON_CONSTRAINT_SQL = (
    "ALTER TABLE ledger_entries ADD CONSTRAINT poison CHECK (amount_minor <> 666)"
)


async def test_authentic_invalid_event_is_dead_lettered_and_its_batch_settles(harness, stripe):
    _, _, deliveries = await create_stripe_payment(harness, stripe)
    invalid_overrides = [
        {"amount_received": "1000"},
        {"amount_received": 10.5},
        {"amount_received": -1000},
        {"amount_received": 2**63},
        {"currency": "euro"},
        {"id": "pi_\x00"},
    ]
    await harness.post_webhooks(
        *(
            modify_stripe_delivery(deliveries[0], {"id": f"evt_{index}"}, **fields)
            for index, fields in enumerate(invalid_overrides)
        ),
        build_signed_delivery(stripe, b"not JSON"),
        build_signed_delivery(stripe, b"[" * 100_000),
        deliveries[0],
    )
    await harness.drain_queues()

    *dead_letters, valid_status = await list_webhook_statuses(harness)
    assert [status for status, _ in dead_letters] == ["parked"] * 8
    expected_fragments = ["amount"] * 4 + ["currency", "reference", "JSON", "JSON"]
    assert all(
        fragment in reason
        for fragment, (_, reason) in zip(expected_fragments, dead_letters, strict=True)
    ), dead_letters
    assert (valid_status, await harness.get_balances()) == (
        ("processed", None),
        PAID_ORDER_BALANCES,
    )
    assert (await harness.get("/status"))["queues"]["webhooks"]["parked"] == 8


async def test_job_that_violates_constraint_is_isolated_dead_lettered_and_replayed(harness, stripe):
    for index, amount_minor in enumerate([100, 100, 666, 100, 100]):
        _, _, deliveries = await create_stripe_payment(
            harness, stripe, amount_minor, "topup", f"c{index}"
        )
        await harness.post_webhooks(deliveries[0])
    await harness.execute_sql(ADD_POISON_CONSTRAINT_SQL)
    await harness.drain_queues()
    assert (await harness.get_balances())["customer_wallet"] == 400
    assert (await list_webhook_statuses(harness))[2] == ("pending", "CheckViolationError (poison)")

    for _ in range(10):
        harness.advance_clock(hours=1)
        await harness.drain_queues("webhooks")
    (dead_letter,) = await harness.list_resources("/webhooks?status=parked")
    assert await harness.count_rows("events WHERE type = 'order.paid'") == 4

    await harness.execute_sql("ALTER TABLE ledger_entries DROP CONSTRAINT poison")
    await harness.post(f"/webhooks/{dead_letter['id']}/replay")
    await harness.drain_queues()
    assert (await harness.get_balances())["customer_wallet"] == 1066


@pytest.mark.parametrize(
    "table", ["ledger_entries", "orders", "fulfillments", "events", "notices", "payment_events"]
)
async def test_settlement_is_atomic_when_one_write_fails(harness, stripe, table):
    order, _, deliveries = await create_stripe_payment(harness, stripe)
    await harness.execute_sql(f"ALTER TABLE {table} ADD CONSTRAINT poison CHECK (false) NOT VALID")
    await harness.deliver_webhooks(deliveries[0])

    order = await harness.reload_resource(order)
    assert (order["state"], order["fulfillments"], await harness.get_balances()) == (
        "pending",
        [],
        {},
    )
    assert (
        await harness.count_rows("events WHERE type = 'order.paid'")
        + await harness.count_rows("notices")
        == 0
    )


async def test_command_that_raises_is_rolled_back_within_its_batch(harness):
    request = OrderRequest(customer_id="ann", operation="goods", currency="EUR", subtotal_minor=5)

    def create_order_and_raise(uow):
        create_order(uow, request, "first")
        raise LookupError

    error, order = await harness.db.commit_batch(
        [create_order_and_raise, lambda uow: create_order(uow, request, "second")]
    )
    assert isinstance(error, LookupError)
    assert [listed_order["id"] for listed_order in await harness.list_resources("/orders")] == [
        order.id
    ]
