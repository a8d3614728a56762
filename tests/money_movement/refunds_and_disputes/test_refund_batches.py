"""Refund batches, and the order references that they accept."""

import asyncio
import csv
import io

import pytest

from ledgerhook.client import Ledgerhook, NotFound, request_refund
from ledgerhook.processor.money_movement.refund_batches import batch_queue
from ledgerhook.processor.money_movement.refund_batches.rows import BatchItem
from tests.money_movement.support import create_refund
from tests.operations.test_restore import create_snapshot, restore_snapshot, run_workers


async def create_payment(harness, stripe, amount_minor=1000, **order_fields):
    return await harness.pay_order(stripe, await harness.create_order(amount_minor, **order_fields))


async def submit_batch(harness, items, key="batch-1", expected_status=202, **fields):
    body = {"reason": "a test", "items": items} | fields
    return await harness.post(
        "/refund-batches", body, idempotency_key=key, expected_status=expected_status
    )


async def finish_batch(harness, batch):
    for _ in range(2):
        await harness.drain_queues()
        harness.advance_clock(seconds=1)
    return await harness.get(f"/refund-batches/{batch['id']}")


async def list_items(harness, batch, query=""):
    return await harness.list_resources(f"/refund-batches/{batch['id']}/items?{query}")


async def list_batch_events(harness):
    return await harness.list_resources("/events?type=refund_batch.finished")


def get_counts(batch):
    return {status: count for status, count in batch["item_counts"].items() if count}


def get_outcomes(items):
    return [(item["number"], item["amount_minor"], item["cause"]) for item in items]


async def test_batch_refunds_what_its_dry_run_shows(harness, stripe):
    plain, partial, refunded, disputed, newly_disputed, other = [
        await create_payment(harness, stripe, reference=f"={index}") for index in range(6)
    ]
    await create_refund(harness, partial, 300)
    await create_refund(harness, refunded)
    dispute_id = stripe.open_dispute(disputed["provider_reference"]).id
    stripe.withdraw_dispute_funds(dispute_id)
    stripe.open_dispute(newly_disputed["provider_reference"])
    await harness.deliver_webhooks(*stripe.take_deliveries())
    mixed_payments = []
    for _ in range(2):
        await harness.credit_wallet(400)
        mixed_payments.append(await create_payment(harness, stripe))
    topup = await create_payment(harness, stripe, operation="topup", customer_id="bob")
    wallet_order = await harness.create_order(1000, customer_id="bob")
    unpaid_order = await harness.create_order()
    items = [
        {"order_reference": "=0", "amount_minor": 250},
        {"payment_id": plain["id"]},
        {"payment_id": partial["id"], "amount_minor": 900},
        {"order_id": refunded["order_id"]},
        {"payment_id": disputed["id"]},
        {"payment_id": newly_disputed["id"]},
        {"payment_id": other["id"], "amount_minor": 1001},
        {"payment_id": mixed_payments[0]["id"]},
        {"order_id": mixed_payments[1]["order_id"]},
        {"payment_id": topup["id"]},
        {"order_id": wallet_order["id"], "currency": "usd"},
        {"order_id": unpaid_order["id"]},
        {"order_reference": "missing"},
    ]
    expected_outcomes = [
        (2, 0, "duplicate"),
        (3, 700, "partly_refunded"),
        (4, 0, "already_refunded"),
        (5, 0, "disputed"),
        (6, 0, "disputed"),
        (7, 0, "refund_too_large"),
        (8, 600, "paid_from_wallet"),
        (9, 1000, "paid_from_wallet"),
        (10, 0, "topup_spent"),
        (11, 0, "currency_mismatch"),
        (12, 0, "not_paid"),
        (13, 0, "not_found"),
    ]
    expected_totals = [{"currency": "EUR", "amount_minor": 2550, "wallet_minor": 400}]

    dry_run = await submit_batch(harness, items, dry_run=True)
    assert get_outcomes(dry_run["items"]) == expected_outcomes
    assert (dry_run["status"], dry_run["totals"]) == ("dry_run", expected_totals)
    assert await harness.count_rows("refund_batches") == 0

    balance_minor = stripe.get_balance_minor()
    batch = await finish_batch(harness, await submit_batch(harness, items))
    assert (batch["status"], batch["totals"]) == ("completed", expected_totals)
    assert get_counts(batch) == {"succeeded": 4, "skipped": 9}
    assert get_outcomes(await list_items(harness, batch)) == [(1, 250, None), *expected_outcomes]
    assert balance_minor - stripe.get_balance_minor() == 2150
    assert (await harness.get_wallet())["balance_minor"] == 400
    (event,) = await list_batch_events(harness)
    assert event["data"] | {"items": []} == batch

    page = await list_items(harness, batch, "status=succeeded&limit=2&cursor=1")
    assert [item["number"] for item in page] == [3, 8]
    async with Ledgerhook(harness.url, harness.api_key) as client:
        paged_items = client.items(f"/refund-batches/{batch['id']}/items", limit=4)
        assert [item["number"] async for item in paged_items] == list(range(1, 14))
        content = await client.download_refund_batch_results(batch["id"])
    rows = list(csv.DictReader(io.StringIO(content.decode("utf-8-sig"))))
    assert (len(rows), rows[0]["order_reference"], rows[0]["status"]) == (13, "'=0", "succeeded")


async def test_repeated_key_returns_the_same_batch(harness, stripe):
    items = [{"payment_id": (await create_payment(harness, stripe))["id"], "amount_minor": 100}]
    batches = await asyncio.gather(*(submit_batch(harness, items) for _ in range(3)))
    await finish_batch(harness, batches[0])
    repeated_batch = await submit_batch(harness, items)
    await finish_batch(harness, repeated_batch)

    assert {batch["id"] for batch in batches} == {repeated_batch["id"]}
    assert (repeated_batch["status"], stripe.call_counts["refund"]) == ("completed", 1)
    assert len(await list_batch_events(harness)) == 1
    problem = await submit_batch(harness, items * 2, expected_status=409)
    assert problem["code"] == "idempotency_key_reused"
    cancel_path = f"/refund-batches/{repeated_batch['id']}/cancel"
    await harness.post(cancel_path, {"reason": "late"}, expected_status=409)


@pytest.mark.parametrize("is_recovered_first", [True, False])
async def test_batch_that_a_restore_lost_pays_once(harness, stripe, is_recovered_first):
    items = [
        {"payment_id": (await create_payment(harness, stripe))["id"], "amount_minor": amount_minor}
        for amount_minor in (300, 700, None)
    ]
    await create_snapshot(harness)
    lost_batch = await finish_batch(harness, await submit_batch(harness, items))
    (lost_event,) = await list_batch_events(harness)
    await restore_snapshot(harness)
    stripe.clear_idempotency_keys()
    if is_recovered_first:
        await run_workers(harness)

    await submit_batch(harness, items)
    await run_workers(harness)
    batch = await finish_batch(harness, lost_batch)

    assert (stripe.get_balance_minor(), len(stripe.refunds)) == (1000, 3)
    assert (get_counts(batch), batch["totals"]) == ({"succeeded": 3}, lost_batch["totals"])
    assert [event["id"] for event in await list_batch_events(harness)] == [lost_event["id"]]


async def test_nothing_is_sent_after_a_cancellation(harness, stripe, monkeypatch):
    payments = [await create_payment(harness, stripe) for _ in range(3)]
    batch = await submit_batch(harness, [{"payment_id": payment["id"]} for payment in payments])
    stored_batch = await harness.db.read_snapshot(
        lambda uow: uow.get(batch_queue.RefundBatch, batch["id"])
    )
    monkeypatch.setattr(batch_queue, "_ITEMS_PER_STEP", 1)
    await batch_queue._execute_queued_items(harness.db, stored_batch)
    await harness.drain_queues("refunds")
    await batch_queue._execute_queued_items(harness.db, stored_batch)

    await harness.post(f"/refund-batches/{batch['id']}/cancel", {"reason": "a mistake"})
    await batch_queue._execute_queued_items(harness.db, stored_batch)  # a step that had started
    await harness.drain_queues("refunds")
    batch = await finish_batch(harness, batch)

    assert (batch["status"], get_counts(batch)) == ("cancelled", {"succeeded": 1, "cancelled": 2})
    assert (stripe.get_balance_minor(), batch["totals"][0]["amount_minor"]) == (2000, 1000)
    assert await harness.count_rows("refunds") == 2
    assert (await harness.reload_resource(payments[1]))["refundable_minor"] == 1000
    assert len(await list_batch_events(harness)) == 1


async def test_item_follows_its_refund_through_failures_and_retries(harness, stripe):
    payment = await create_payment(harness, stripe)
    batch = await finish_batch(
        harness, await submit_batch(harness, [{"payment_id": payment["id"]}])
    )
    for _ in range(2):
        (item,) = await list_items(harness, batch, "status=succeeded")
        refund = await harness.get(f"/refunds/{item['refund_id']}")
        await harness.deliver_webhooks(*stripe.fail_refund(refund["provider_reference"]))
        failed_batch = await harness.get(f"/refund-batches/{batch['id']}")
        assert (get_counts(failed_batch), failed_batch["totals"]) == ({"failed": 1}, [])
        await harness.post(f"/refunds/{refund['id']}/retry", {"reason": "a test"})
        assert len(await list_items(harness, batch, "status=pending")) == 1
        await harness.drain_queues()

    assert await finish_batch(harness, batch) == batch
    assert len(await list_batch_events(harness)) == 1


async def test_item_keeps_its_result_when_two_steps_overlap(harness, stripe):
    payment = await create_payment(harness, stripe)
    batch = await submit_batch(harness, [{"payment_id": payment["id"], "amount_minor": 100}])
    await create_refund(harness, payment, 950)
    item = await harness.db.read_snapshot(lambda uow: uow.get(BatchItem, f"{batch['id']}:0000001"))
    await finish_batch(harness, batch)
    await harness.execute_sql("UPDATE refund_batches SET status = 'running'")

    await harness.db.commit_command(
        lambda uow: batch_queue._execute_if_queued(batch["id"], item, uow)
    )

    assert get_outcomes(await list_items(harness, batch)) == [(1, 50, "partly_refunded")]


async def test_invalid_or_oversized_batch_is_rejected(harness):
    for items, expected_text in [
        ([], "at least 1"),
        ([{"payment_id": "a", "order_id": "b"}], "items.0: needs exactly one"),
        ([{"payment_id": "a", "amount_minor": 1.5}], "items.0.amount_minor"),
        ([{"order_id": "a"}] * 100_001, "at most 100000"),
    ]:
        assert expected_text in (await submit_batch(harness, items, expected_status=422))["detail"]
    problem = await submit_batch(harness, [{"order_id": "a" * 2**24}], expected_status=413)
    assert "16 MiB" in problem["detail"]


async def test_order_reference_is_unique_across_customers(harness):
    await harness.credit_wallet(1000)
    order = await harness.create_order(reference="shop/1042")
    body = {"customer_id": "bob", "operation": "goods", "currency": "EUR", "subtotal_minor": 1}
    problem = await harness.post("/orders", body | {"reference": "shop/1042"}, expected_status=409)

    assert (problem["code"], problem["order_id"]) == ("order_reference_taken", order["id"])
    other_order = await harness.create_order()
    with pytest.raises(Exception, match="one_order_per_reference"):
        await harness.execute_sql(
            "UPDATE orders SET reference = 'shop/1042' WHERE id = $1", other_order["id"]
        )
    assert (await harness.list_resources("/search?q=shop/1042"))[0]["id"] == order["id"]
    async with Ledgerhook(harness.url, harness.api_key) as client:
        (refund,) = await request_refund(client, 1, reason="a test", order_reference="shop/1042")
        assert refund.order_id == order["id"]
        with pytest.raises(NotFound):
            await client.get_order_by_reference("shop/1043")
