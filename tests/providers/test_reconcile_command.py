import asyncio
import math
import os
import sys
from datetime import UTC, datetime, timedelta

import pytest

from tests.fakes.base import Fault
from tests.harness import build_environment

pytestmark = pytest.mark.asyncio(loop_scope="module")


async def run_reconcile_command(harness, *arguments):
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "ledgerhook", "reconcile", *arguments),
        env=os.environ | build_environment(harness.services.settings),
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.STDOUT,
    )
    output, _ = await process.communicate()
    return process.returncode, output.decode()


async def test_reconcile_backfills_period_and_isolates_provider_failure(
    provider_harness_factory,
):
    failing_provider, adyen = (
        await provider_harness_factory("cryptopay"),
        await provider_harness_factory("adyen"),
    )
    failing_provider.fake.inject_fault(Fault.ERROR, count=math.inf)
    provider_harnesses = [
        await provider_harness_factory(provider_type)
        for provider_type in ("cryptopay", "stripe", "telegram_stars", "yookassa")
    ]
    for provider_harness in provider_harnesses:
        await provider_harness.create_paid_payment(500)
        lost_deliveries = provider_harness.fake.pay_checkout(
            (await provider_harness.create_checkout())["checkout_url"]
        )
        if provider_harness.capabilities["refund"]:
            provider_harness.fake.create_dashboard_refund(lost_deliveries.id)
        for _ in range(101):  # moves the paid payments off the first page
            provider_harness.fake.start_payment_attempt(
                provider_harness.fake.add_checkout(
                    provider_harness.fake.generate_id(), 1, "RUB", {}
                ).id
            )
            if provider_harness.fake.provider_type == "stripe":
                provider_harness.fake.decline_checkout(
                    next(reversed(provider_harness.fake.checkouts))
                )

    yesterday = (datetime.now(UTC) - timedelta(days=1)).date().isoformat()
    exit_code, output = await run_reconcile_command(failing_provider.app, "--since", yesterday)
    assert exit_code == 1
    assert f"{failing_provider.name}: not finished (HTTP 500)" in output
    assert f"{adyen.name}: skipped" in output
    for provider_harness in provider_harnesses:
        await provider_harness.drain_queues(seconds=2)
        assert (
            await provider_harness.get_clearing_minor() == provider_harness.fake.get_balance_minor()
        )
