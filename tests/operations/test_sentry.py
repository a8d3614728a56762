"""The Sentry configuration in docs/tracing.md reports a job's error, and sends no secret."""

import asyncio
import re
import sys

from tests.harness import wait_until
from tests.money_movement.support import create_refund
from tests.operations.support import REPOSITORY_ROOT
from tests.support import CliProcess

CANARY = "canary7f3a"


async def test_documented_configuration_reports_an_error_without_secrets(
    harness, stripe, receiver, tmp_path, monkeypatch
):
    (module_source,) = re.findall(
        r"```python\n(.*?)```", (REPOSITORY_ROOT / "docs/tracing.md").read_text(), re.DOTALL
    )
    (tmp_path / "sentry_worker.py").write_text(module_source)
    await create_refund(harness, await harness.pay_order(stripe, await harness.create_order()))
    # After the call to the provider, the commit fails with a message that contains `CANARY`.
    await harness.execute_sql(
        f"ALTER TABLE refunds ADD CONSTRAINT {CANARY} CHECK (status <> 'succeeded')"
    )
    receiver.status = 200
    monkeypatch.setenv("SENTRY_DSN", receiver.url.replace("//", "//key@").replace("hook", "1"))
    arguments = ("sentry_worker", "--path", tmp_path, "--processes", "1", "--queues", "refunds")

    with CliProcess(harness, tmp_path, *arguments, command=(sys.executable, "-m", "dramatiq")):
        await wait_until(lambda: asyncio.sleep(0, receiver.requests), timeout_seconds=60)

    envelopes = b"".join(body for _, _, body in receiver.requests).decode()
    assert '"CheckViolationError"' in envelopes and '"refunds.drain"' in envelopes
    for forbidden_text in (CANARY, stripe.api_key, stripe.url, '"vars"'):
        assert forbidden_text not in envelopes
