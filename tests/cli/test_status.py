"""`ledgerhook status` shows what each worker and provider is doing."""

import re
from importlib.metadata import version

from ledgerhook.workers import worker
from tests.cli.test_commands import cli  # noqa: F401
from tests.fakes.base import Fault
from tests.harness import wait_until
from tests.money_movement.support import create_refund


async def test_status_shows_versions_current_work_and_provider_backlog(
    harness,
    stripe,
    cli,  # noqa: F811
    monkeypatch,
):
    payment = await harness.pay_order(stripe, await harness.create_order())
    assert "No worker is running." in await cli("status")
    await harness.put("/providers/stripe", {"rate_limit_per_second": 25})
    stripe.inject_fault(Fault.HANG, operation="refund")
    await create_refund(harness, payment)
    monkeypatch.setattr(worker, "HEARTBEAT_INTERVAL_SECONDS", 0.05)
    expected_work = [{"queue": "refunds", "partition": "stripe", "batches": 0, "calls": 1}]

    async def is_call_reported():
        workers = (await harness.get("/status"))["workers"]
        return [item["current_work"] for item in workers] == [expected_work]

    async with worker.run_worker(harness.services, ["refunds"]):
        await wait_until(is_call_reported)
        await harness.execute_sql(  # the heartbeat of 0.1.0
            "INSERT INTO workers VALUES ('wrk_old', 'old', 7, '{polls}', now(), now())"
        )
        output, status = await cli("status"), await cli("status --json")
        stripe.release_hung_requests()

    assert [item["version"] for item in status["workers"]] == [version("ledgerhook"), "0.1.0"]
    assert re.search(r"refunds +refunds stripe \(batches: \d, calls: 1\)", output)
    assert re.search(r"old:7 +0\.1\.0 .* polls +unknown", output)
    rate_limit = status["providers"]["stripe"]["rate_limit_per_second"]
    assert re.search(rf"\nstripe +1 +[\d.]+ +{rate_limit} +ok", output)
