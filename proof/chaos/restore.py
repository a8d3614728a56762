"""Takes a backup, loses what follows it, and restores it, with no step by an operator."""

import asyncio
from random import Random

from proof.chaos.context import ScenarioContext, label_failures
from proof.chaos.convergence import run_renewals_now, wait_for_drain
from proof.chaos.http_client import CheckFailure
from proof.chaos.restore_scenarios import RESTORE_SCENARIOS, Stage
from tests.fakes.base import Fault

AGE_BACKUP_SQL = """
UPDATE database_marker SET seen_at = seen_at - interval '8 days';
UPDATE jobs SET due_at = due_at - interval '8 days' WHERE waits_for IS NULL"""


class RestoreRun:
    """Runs each restore scenario at each of its providers, one `Stage` at a time."""

    def __init__(self, system, state, seed, *, skip_waits):
        self._system, self._state, self._skip_waits = system, state, skip_waits
        self._rng, self._scenarios = Random(f"{seed} restore"), []
        for scenario in RESTORE_SCENARIOS:
            for provider in scenario.providers or state.providers:
                number = f"restore-{len(self._scenarios)}"
                context = ScenarioContext(state, Random(f"{seed} {number}"), number, provider)
                self._scenarios.append((scenario, context))
        self.scenario_count = len(self._scenarios)
        self._next_stages = {}
        self.failures = []
        """Failures after the restore. They do not abort the run: its comparison explains them."""

    def list_subscriber_ids(self):
        return [
            context.customer_id for scenario, context in self._scenarios if scenario.is_subscriber
        ]

    async def run_stages(self, backup, record_restore):
        system, webhook_sender = self._system, self._state.webhook_sender
        self._next_stages = {
            (scenario.function(context, **scenario.options), context): Stage.PREPARATION
            for scenario, context in self._scenarios
        }
        await self._run_stage(Stage.PREPARATION)
        await self._drain_queues()

        system.stop_processes(system.workers)
        await self._run_stage(Stage.BACKLOG)
        await webhook_sender.wait_until_idle()
        await backup.create_backup()
        backed_up_webhook_count = len(webhook_sender.webhooks)
        await self._run_stage(Stage.AFTER_BACKUP)
        await system.restart_processes(system.workers)

        await self._run_stage(Stage.LOST_INTERVAL)
        await self._drain_queues()
        await self._state.feed_readers["lagging"].read_to_end()
        for webhook in webhook_sender.webhooks[backed_up_webhook_count:]:
            webhook.is_lost = True

        system.stop_processes(system.processes)
        await self._run_stage(Stage.OUTAGE)
        await backup.restore_backup()
        await self._simulate_long_outage()
        self._state.is_restored = True
        await system.restart_processes(system.processes)
        record_restore()
        async with asyncio.TaskGroup() as group:
            group.create_task(self._interrupt_recovery())
            group.create_task(self._run_stage(Stage.RESTORED))

    async def _interrupt_recovery(self):
        await asyncio.sleep(self._rng.uniform(0, 3))
        workers = self._rng.sample(self._system.workers, 1)
        self._system.stop_processes(workers)
        await self._system.restart_processes(workers)

    async def _simulate_long_outage(self):
        """Make the backup older than any idempotency key, for the providers and the product."""
        await self._system.execute_sql(AGE_BACKUP_SQL)
        for fake in self._state.providers.values():
            fake.clear_idempotency_keys()
            # Outgoing money must stay on hold while a list cannot be read.
            for operation in ("list_events", "list_payments"):
                fake.inject_fault(Fault.ERROR, operation=operation)

    async def _drain_queues(self):
        async with self._system.open_connection() as connection:
            await wait_for_drain(connection, self._state.webhook_sender)

    async def _run_stage(self, stage):
        async with asyncio.TaskGroup() as group:
            tasks = [
                group.create_task(self._resume_scenario(generator, context, stage))
                for (generator, context), next_stage in self._next_stages.items()
                if next_stage is stage
            ]
            if self._skip_waits and stage in (Stage.LOST_INTERVAL, Stage.RESTORED):
                async with self._system.open_connection() as connection:
                    while (await asyncio.wait(tasks, timeout=1))[1]:
                        await run_renewals_now(connection)

    async def _resume_scenario(self, generator, context, stage):
        try:
            with label_failures(f"{generator.__name__} at {context.provider}, in {stage.name}"):
                self._next_stages[generator, context] = await anext(generator, None)
        except CheckFailure as failure:
            if stage is not Stage.RESTORED:
                raise
            self.failures.append(str(failure))
