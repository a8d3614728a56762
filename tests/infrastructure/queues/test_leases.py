"""A job sends no request after its lease has expired."""

import pytest

from ledgerhook.processor.infrastructure.queues import runner
from ledgerhook.processor.infrastructure.queues.attempts import execute_external_call
from tests.inline_runner import InlineRunner
from tests.money_movement.support import create_refund


@pytest.mark.parametrize(
    ("renewal_intervals_seconds", "expected_balance_minor"),
    [([3, 3], 600), ([6], 1000)],
    ids=["renewed_in_time", "renewed_after_expiry"],
)
async def test_refund_is_sent_only_under_a_lease_that_never_expired(
    harness, stripe, monkeypatch, renewal_intervals_seconds, expected_balance_minor
):
    await create_refund(harness, await harness.pay_order(stripe, await harness.create_order()), 400)
    job_runner = InlineRunner(harness.services, ["refunds"])

    async def freeze_before_call(services, leased_job):
        for interval_seconds in renewal_intervals_seconds:
            harness.advance_clock(seconds=interval_seconds)
            await job_runner.renew_leases()
        await execute_external_call(services, leased_job)

    with monkeypatch.context() as patch:
        patch.setattr(runner, "execute_external_call", freeze_before_call)
        await job_runner.poll_due_jobs()
        await job_runner.wait_until_idle()
    assert stripe.get_balance_minor() == expected_balance_minor

    harness.advance_clock(seconds=6)
    await harness.drain_queues()
    assert stripe.get_balance_minor() == 600
