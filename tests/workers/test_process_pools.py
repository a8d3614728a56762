"""Process pools scale up, scale down and recover under load, and aggregate their metrics."""

import asyncio
import os
import signal
from contextlib import ExitStack

from tests.harness import wait_until
from tests.operations.support import get_http_status, scrape_metrics
from tests.support import PAID_ORDER_BALANCES, CliProcess, create_stripe_payment

TWO_PROCESS_OPTIONS = ("--processes", "2", "--metrics-port", "0")


async def wait_for_startup(pool, event, expected_count):
    """Wait until `pool` has logged `event` `expected_count` times, and return those lines."""

    async def find_startup_lines():
        assert pool.is_running
        matching_lines = [line for line in pool.read_log() if line["event"] == event]
        return len(matching_lines) >= expected_count and matching_lines

    return await wait_until(find_startup_lines, timeout_seconds=60)


async def test_scaling_workers_up_and_down_under_load_posts_exact_totals(harness, stripe, tmp_path):
    amounts, stop_event = [], asyncio.Event()

    async def generate_payments():
        while not stop_event.is_set():
            amounts.append(100 + len(amounts))
            customer_id = f"c{len(amounts) % 5}"
            *_, deliveries = await create_stripe_payment(
                harness, stripe, amounts[-1], "topup", customer_id
            )
            await asyncio.gather(
                *(harness.post_webhooks(delivery) for delivery in [*deliveries, deliveries[0]])
            )
            await asyncio.sleep(0.02)

    async def wait_for_settlements(worker_count, *workers):
        def count_settlements(worker):
            return sum(line["event"] == "payment_classified" for line in worker.read_log())

        initial_counts = {worker: count_settlements(worker) for worker in workers}

        async def has_every_worker_progressed():
            active_worker_count = (await harness.get("/status"))["queues"]["webhooks"]["workers"]
            return active_worker_count == worker_count and all(
                count_settlements(worker) > initial_counts[worker] for worker in workers
            )

        await wait_until(has_every_worker_progressed, timeout_seconds=90)

    async def is_queue_empty():
        return not await harness.count_rows("jobs WHERE queue = 'webhooks'")

    with ExitStack() as stack:

        def add_worker():
            return stack.enter_context(
                CliProcess(harness, tmp_path, "worker", "--queues", "webhooks")
            )

        async with asyncio.TaskGroup() as tasks:
            workers = [add_worker()]
            await workers[0].wait_for_log_event("working")
            tasks.create_task(generate_payments())
            await wait_for_settlements(1, *workers)
            workers += [add_worker() for _ in range(3)]
            await wait_for_settlements(4, *workers)
            await asyncio.gather(*(asyncio.to_thread(worker.stop) for worker in workers[:3]))
            await wait_for_settlements(1, workers[3])
            stop_event.set()
        await wait_until(is_queue_empty)

    total_minor = sum(amounts)
    assert await harness.get_balances() == {
        "provider_clearing": total_minor,
        "customer_wallet": total_minor,
    }
    assert await harness.count_rows("ledger_transactions") == len(amounts)
    assert [worker.process.returncode for worker in workers] == [0] * 4


async def test_killed_worker_processes_are_replaced_and_their_metrics_retained(
    harness, stripe, tmp_path
):
    with CliProcess(
        harness, tmp_path, "worker", "--queues", "webhooks", *TWO_PROCESS_OPTIONS
    ) as pool:
        startup_lines = await wait_for_startup(pool, "working", 2)

        async def pay_and_wait_for_metric(expected_count):
            async def has_expected_count():
                metrics = await scrape_metrics(harness, startup_lines[0]["metrics_url"])
                return metrics.sum_samples("transactions_total", type="payment") == expected_count

            await harness.post_webhooks(*(await create_stripe_payment(harness, stripe, 500))[2])
            await wait_until(has_expected_count)

        await pay_and_wait_for_metric(1)
        for line in startup_lines:
            os.kill(line["pid"], signal.SIGKILL)
        await pay_and_wait_for_metric(2)
        assert len({line["pid"] for line in await wait_for_startup(pool, "working", 4)}) == 4
    assert (pool.process.returncode, await harness.get_balances()) == (0, PAID_ORDER_BALANCES)


async def test_ingress_pool_serves_only_webhooks_and_aggregates_metrics(harness, stripe, tmp_path):
    *_, deliveries = await create_stripe_payment(harness, stripe)
    with CliProcess(
        harness, tmp_path, "serve", "--port", "0", "--ingress-only", *TWO_PROCESS_OPTIONS
    ) as pool:
        startup_lines = await wait_for_startup(pool, "serving", 2)
        url, metrics_url = startup_lines[0]["url"], startup_lines[0]["metrics_url"]
        for expected_count, stopped_process in zip((3, 6), startup_lines, strict=True):
            os.kill(stopped_process["pid"], signal.SIGSTOP)  # the other process accepts
            try:
                for delivery in deliveries:
                    headers = delivery.headers | {"Connection": "close"}
                    path = "/v1/webhooks/stripe"
                    await harness.http.post(url + path, data=delivery.body, headers=headers)
                metrics = await scrape_metrics(harness, metrics_url)
            finally:
                os.kill(stopped_process["pid"], signal.SIGCONT)
            assert metrics.sum_samples("request_seconds_count", status="200") == expected_count
            assert metrics.sum_samples("queue_due", queue="webhooks") == 3

        for path in ("/v1/admin/status", "/console/sign-in", "/docs"):
            assert await get_http_status(harness, harness.url + path) != 404
            assert await get_http_status(harness, url + path) == 404
        for base_url in (url, harness.url):
            assert await get_http_status(harness, base_url + "/metrics") == 404
            assert await get_http_status(harness, base_url + "/readyz") == 200
    assert [line for line in pool.read_log() if line["level"] == "error"] == []
    await harness.drain_queues()
    assert await harness.get_balances() == PAID_ORDER_BALANCES
