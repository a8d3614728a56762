"""Maintenance tasks: expiry, retention and failure isolation."""

from unittest.mock import AsyncMock

from ledgerhook.processor.infrastructure import maintenance_tasks
from ledgerhook.processor.infrastructure.db.errors import DatabaseUnavailableError
from ledgerhook.processor.infrastructure.maintenance_tasks import (
    MAINTENANCE_QUEUE,
    MaintenanceTask,
    schedule_maintenance_tasks,
)
from ledgerhook.processor.infrastructure.queues.jobs import enqueue_job
from ledgerhook.workers import worker as worker_module
from tests.harness import open_harness, wait_until
from tests.support import (
    PAID_ORDER_BALANCES,
    build_signed_delivery,
    create_stripe_payment,
    get_payment_event_types,
    list_webhook_statuses,
)


async def test_expiry_drains_backlog_and_releases_wallet_reservation(harness):
    await harness.credit_wallet(300)
    order = await harness.create_order(1000)
    await harness.execute_sql(
        "INSERT INTO orders SELECT copy.* FROM orders, generate_series(1, 2100) n, "
        "jsonb_populate_record(orders, jsonb_build_object('id', 'ord_' || n, "
        "'customer_id', n, 'wallet_minor', 0, 'external_minor', 1000)) copy"
    )
    unexpired_order = await harness.create_order(1000, expires_in_seconds=86400)
    harness.advance_clock(minutes=61)

    assert await harness.run_maintenance_tasks("expire_orders") == {"expire_orders": 2101}
    assert [
        (await harness.reload_resource(resource))["state"] for resource in (order, unexpired_order)
    ] == [
        "expired",
        "pending",
    ]
    assert (await harness.get_wallet())["available_minor"] == 300


async def test_retention_purges_old_webhooks_except_dead_letters(harness, stripe):
    _, _, deliveries = await create_stripe_payment(harness, stripe)
    await harness.deliver_webhooks(
        deliveries[0],
        stripe.create_direct_payment(5)[0],
        build_signed_delivery(stripe, b"not JSON"),
    )
    harness.advance_clock(days=29)
    assert await harness.run_maintenance_tasks("purge_webhooks") == {"purge_webhooks": 0}
    harness.advance_clock(days=2)
    assert await harness.run_maintenance_tasks("purge_webhooks") == {"purge_webhooks": 2}

    assert [status for status, _ in await list_webhook_statuses(harness)] == ["parked"]
    assert await harness.count_rows("jobs WHERE queue = 'webhooks'") == 1


async def test_purged_unmatched_payments_are_listed_in_one_case(harness, stripe):
    payments = [stripe.create_direct_payment(amount_minor) for amount_minor in (500, 700)]
    await harness.post_webhooks(*payments[0], *payments[1])
    await harness.drain_queues()
    harness.advance_clock(days=29)
    await harness.run_maintenance_tasks("purge_webhooks")
    assert await harness.list_resources("/cases") == []
    harness.advance_clock(days=2)
    await harness.run_maintenance_tasks("purge_webhooks")

    (case,) = await harness.list_resources("/cases?type=payments_unmatched")
    assert case["evidence"]["payments"] == {payments[0].id: "5.00 EUR", payments[1].id: "7.00 EUR"}
    assert await harness.count_rows("provider_webhook_events") == 0


async def test_retention_keeps_a_dispute_that_waits_for_its_registered_payment(harness, stripe):
    paid_deliveries = stripe.create_direct_payment(1000)
    (reference,) = stripe.payments
    await harness.create_checkout(await harness.create_order(), provider_reference=reference)
    await harness.post_webhooks(*stripe.open_dispute(reference))
    await harness.drain_queues("webhooks")
    harness.advance_clock(days=31)
    assert await harness.run_maintenance_tasks("purge_webhooks") == {"purge_webhooks": 0}

    await harness.deliver_webhooks(paid_deliveries[0])
    assert len(await harness.list_resources("/disputes")) == 1


async def test_maintenance_retains_history_and_late_redelivery_moves_no_money(harness, stripe):
    _, payment, deliveries = await create_stripe_payment(harness, stripe)
    await harness.deliver_webhooks(deliveries[0])
    retained_tables = ["orders", "payment_intents", "payment_events", "ledger_entries", "audit_log"]
    initial_row_counts = [await harness.count_rows(table) for table in retained_tables]
    harness.advance_clock(days=3650)
    await harness.run_maintenance_tasks()
    assert [await harness.count_rows(table) for table in retained_tables] == initial_row_counts
    assert await harness.count_rows("provider_webhook_events") == 0

    await harness.deliver_webhooks(deliveries[0])
    assert (
        get_payment_event_types(await harness.reload_resource(payment)),
        await harness.get_balances(),
    ) == (["paid", "duplicate"], PAID_ORDER_BALANCES)


async def test_each_task_runs_once_per_interval_and_failure_is_isolated(harness, monkeypatch):
    runs = []

    async def raise_error(_services):
        runs.append("failing")
        raise RuntimeError("ann@example.com")

    async def return_count(_services):
        runs.append("healthy")
        return 3

    tasks = {
        "failing": MaintenanceTask("failing", raise_error, 60),
        "healthy": MaintenanceTask("healthy", return_count, 60),
    }
    monkeypatch.setattr(maintenance_tasks, "MAINTENANCE_TASKS", tasks)
    async with open_harness(harness.services.settings) as second_harness:
        for elapsed_seconds, run_count in [(0, 1), (30, 1), (31, 2)]:
            for worker in (harness, second_harness):
                worker.advance_clock(seconds=elapsed_seconds)
                await schedule_maintenance_tasks(worker.db)
                await worker.drain_queues(MAINTENANCE_QUEUE.name)
            assert sorted(runs) == ["failing"] * run_count + ["healthy"] * run_count

    task_statuses = (await harness.get("/status"))["upkeep"]
    assert (task_statuses["failing"]["error"], task_statuses["healthy"]["handled"]) == (
        "RuntimeError",
        3,
    )


async def test_task_is_retried_within_seconds_of_a_database_outage(harness, monkeypatch):
    function = AsyncMock(side_effect=[DatabaseUnavailableError(), 1])
    tasks = {"hourly": MaintenanceTask("hourly", function, 3600)}
    monkeypatch.setattr(maintenance_tasks, "MAINTENANCE_TASKS", tasks)
    await schedule_maintenance_tasks(harness.db)
    for expected_run_count in (1, 2, 2):
        await harness.drain_queues(MAINTENANCE_QUEUE.name)
        assert function.await_count == expected_run_count
        harness.advance_clock(seconds=6)
    assert (await harness.get("/status"))["upkeep"]["hourly"]["error"] is None


async def test_job_of_unknown_task_is_deferred_for_a_newer_worker(harness):
    await harness.db.commit_command(
        lambda uow: enqueue_job(uow, MAINTENANCE_QUEUE.name, "newer_task", "newer_task")
    )

    await harness.drain_queues(MAINTENANCE_QUEUE.name)

    (job,) = await harness.execute_sql(
        "SELECT due_at, attempts FROM jobs WHERE subject_id = 'newer_task'"
    )
    assert job["due_at"] > harness.db.clock()
    assert job["attempts"] == 0


async def test_worker_reschedules_task_whose_job_was_deleted(harness, monkeypatch):
    monkeypatch.setattr(worker_module, "_SCHEDULE_INTERVAL_SECONDS", 0.1)

    async def delete_job():
        return await harness.execute_sql(
            "DELETE FROM jobs WHERE subject_id = 'expire_orders' RETURNING id"
        )

    async with worker_module.run_worker(harness.services, ["webhooks"]):
        assert await wait_until(delete_job)
        assert await wait_until(delete_job, 10)
