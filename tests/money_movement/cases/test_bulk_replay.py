"""Dead letters are replayed by filter, with their cases, and no money is sent twice."""

import asyncio
from datetime import UTC, datetime

from ledgerhook.processor.money_movement.case_resolution import bulk_replay
from tests.cli.test_commands import cli  # noqa: F401
from tests.fakes.adyen import FakeAdyen
from tests.fakes.base import Fault
from tests.money_movement.support import create_refund, list_open_cases
from tests.operations.test_restore import (
    create_paid_payment,
    create_snapshot,
    restore_snapshot,
    run_workers,
)
from tests.support import build_signed_delivery

PATH = "/dead-letters/replay"


async def exhaust_attempts(harness, queue, attempts=999):
    await harness.execute_sql("UPDATE jobs SET attempts = $2 WHERE queue = $1", queue, attempts)
    await harness.drain_queues(queue)


async def test_replay_applies_filters_resolves_cases_and_pays_once(
    harness,
    stripe,
    receiver,
    cli,  # noqa: F811
    monkeypatch,
):
    payment = await harness.pay_order(stripe, await harness.create_order())
    await receiver.register_endpoint(harness, event_types=["refund.created"], fulfills=True)
    refunds = []
    for fault in (Fault.ERROR, Fault.ERROR, Fault.DROP_RESPONSE):
        stripe.inject_fault(fault, operation="refund")
        refunds.append(await create_refund(harness, payment, 100))
        await exhaust_attempts(harness, "refunds")
    receiver.status = 500
    await harness.drain_queues("fan_out")
    await exhaust_attempts(harness, "deliveries")
    await exhaust_attempts(harness, "fulfillment")
    boundary = datetime.now(UTC).isoformat()
    await harness.post_webhooks(build_signed_delivery(stripe, b"not JSON"))
    await harness.drain_queues("webhooks")
    receiver.status = 204

    for filters, expected_count in [
        ({}, 8),
        ({"queue": "Refunds"}, 3),
        ({"provider": "stripe"}, 4),
        ({"endpoint": "shop"}, 4),
        ({"queue": "refunds", "reason_contains": "http 5"}, 2),
        ({"reason_contains": "%"}, 0),
        ({"since": boundary}, 1),
        ({"until": boundary}, 7),
    ]:
        result = await harness.post(PATH, filters | {"dry_run": True})
        assert result["replayed"] == expected_count, filters
    assert len(await list_open_cases(harness)) == 5

    monkeypatch.setattr(bulk_replay, "PAGE_SIZE", 2)
    assert "Would replay 8." in await cli("dead-letters replay --dry-run")
    result = await cli("dead-letters replay --endpoint shop --json")
    assert [(group["queue"], group["replayed"]) for group in result["groups"]] == [
        ("deliveries", 3),
        ("fulfillment", 1),
    ]
    monkeypatch.undo()
    results = await asyncio.gather(*(harness.post(PATH, {"queue": "refunds"}) for _ in range(2)))
    assert sum(result["replayed"] for result in results) == 3
    await harness.drain_queues()

    assert [case["type"] for case in await list_open_cases(harness)] == ["webhook_parked"]
    assert await harness.count_rows("jobs WHERE due_at IS NULL") == 1
    assert await harness.count_rows("refunds WHERE status = 'succeeded'") == 3
    assert len(stripe.refunds) == 3


async def test_invalid_filter_is_rejected(harness):
    for filters, expected_status in [
        ({"queue": "refund"}, 422),
        ({"provider": "a", "endpoint": "b"}, 422),
        ({"since": "2027-01-02", "until": "2027-01-01"}, 422),
        ({"provider": "unknown"}, 404),
        ({"endpoint": "unknown"}, 404),
    ]:
        await harness.post(PATH, filters, expected_status=expected_status)


async def test_replay_does_not_resend_a_refund_that_a_restore_lost(harness):
    async with FakeAdyen() as adyen:
        await harness.put("/providers/adyen", adyen.config)
        await create_refund(harness, await create_paid_payment(harness, adyen), 400)
        await create_snapshot(harness)
        await harness.drain_queues()
        await restore_snapshot(harness)
        await run_workers(harness)
        request_count = adyen.call_counts.total()
        result = await harness.post(PATH, {})
        assert (result["replayed"], result["skipped"]) == (0, 1)

        # A refund that stopped for another reason is replayed, and still gets the checks.
        await harness.execute_sql("UPDATE jobs SET reason = 'OSError' WHERE queue = 'refunds'")
        assert (await harness.post(PATH, {}))["replayed"] == 1
        await harness.drain_queues()
        assert adyen.call_counts.total() == request_count
        assert "refund_unresolved" in [case["type"] for case in await list_open_cases(harness)]
