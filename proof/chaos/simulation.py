"""Runs one seed: run the workload under faults and compare, then restore a backup and compare.

The seed determines the scenarios, their amounts and the order of the faults, but not how processes
interleave, so reproducing a failure may take several runs of its seed.
"""

import asyncio
import itertools
import time
from collections import Counter
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from random import Random

from bench.harness.load import BenchmarkError
from proof.chaos.backups import BACKUP_TYPES
from proof.chaos.commerce_scenarios import create_plans_and_fund
from proof.chaos.context import ScenarioContext, SimulationState, label_failures
from proof.chaos.convergence import run_renewals_now, skip_backoffs, wait_for_convergence
from proof.chaos.faults import FaultInjector, build_schedule
from proof.chaos.feed_reader import FeedReader
from proof.chaos.http_client import CheckFailure, HttpClient, retry_until_timeout
from proof.chaos.injected_errors import check_injected_errors
from proof.chaos.merchant import ORDER_PAID, AdminApiClient, run_merchant_service
from proof.chaos.recovery import RecoveryMonitor
from proof.chaos.renewal_scenarios import (
    RENEWAL_TIMEOUT_SECONDS,
    import_due_subscriptions,
    renew_subscription,
)
from proof.chaos.restore import RestoreRun
from proof.chaos.scenarios import SAVED_METHOD_PROVIDERS, SCENARIOS, purchase_goods
from proof.chaos.snapshot import count_classifications
from proof.chaos.system import run_system
from proof.chaos.webhook_sender import WebhookSender
from tests.fakes.adyen import FakeAdyen
from tests.fakes.cryptopay import FakeCryptoPay
from tests.fakes.stripe import FakeStripe
from tests.fakes.tbank import FakeTBank
from tests.fakes.telegram_stars import FakeTelegramStars
from tests.fakes.yookassa import FakeYooKassa

MAX_WEBHOOK_BACKLOG = 3000
STALL_TIMEOUT_SECONDS = 120
PURCHASE_INTERVAL_SECONDS = 0.5
RENEWAL_COUNT, RENEWAL_INTERVAL_SECONDS = 60, 1
EXPECTED_ERROR_PARTS = (
    ("job_parked", "webhooks:"),
    ("job_parked", "refunds:", "that a restore lost"),
    ("upkeep_step_failed", "UnknownOutcomeError"),
    ("cannot_start", "cannot reach PostgreSQL"),
)
"""Errors that the workload causes: a malformed event, a refund that a provider cannot look up, an
event list that fails, and a Dramatiq worker that starts while PostgreSQL is down.
`check_no_dead_lettered_jobs` reports any other such refund.
"""


@dataclass(frozen=True)
class SimulationConfig:
    """Parameters of one seed's run."""

    delivery_count: int
    fault_count: int
    mean_copy_count: int = 40
    concurrent_customers: int = 60
    inject_errors: bool = False
    skip_waits: bool = False
    """Overlap the faults that last for a timeout, and advance the renewal task's due time."""


@dataclass
class SimulationResult:
    seed: int
    elapsed_seconds: float = 0.0
    totals: Counter = field(default_factory=Counter)
    fault_counts: Counter = field(default_factory=Counter)
    webhook_fault_counts: Counter = field(default_factory=Counter)
    classifications: Counter = field(default_factory=Counter)
    recovery_times: list = field(default_factory=list)
    detected_errors: dict = field(default_factory=dict)
    failures: list = field(default_factory=list)


def _create_fake_providers():
    stripe_with_fees = FakeStripe(fee_bps=150)
    stripe_with_fees.settings = {"book_fees": True}
    return {
        "stripe": FakeStripe(),
        "stripe-fees": stripe_with_fees,
        "adyen": FakeAdyen(),
        "yookassa": FakeYooKassa(fee_bps=350),
        "tbank": FakeTBank(),
        "cryptopay": FakeCryptoPay(fee_bps=100),
        "stars": FakeTelegramStars(),
    }


async def run_simulation(seed, config):
    result, started_at = SimulationResult(seed), time.monotonic()
    async with AsyncExitStack() as stack:
        providers = {
            name: await stack.enter_async_context(fake)
            for name, fake in _create_fake_providers().items()
        }
        service = await stack.enter_async_context(run_merchant_service())
        system = await stack.enter_async_context(run_system(Random(f"{seed} cuts")))
        api_http_client, webhook_http_client = (
            HttpClient(system.ports, Random(f"{seed} {index}")) for index in range(2)
        )
        stack.callback(api_http_client.close_connections)
        stack.callback(webhook_http_client.close_connections)
        webhook_sender = WebhookSender(
            webhook_http_client, providers, Random(f"{seed} webhooks"), config.mean_copy_count
        )
        api = AdminApiClient(api_http_client, system.api_key)
        feed_readers = {name: FeedReader(api) for name in ("continuous", "lagging")}
        state = SimulationState(api, service, webhook_sender, providers, feed_readers)
        simulation = Simulation(config, system, state, result)
        try:
            await simulation.run_workload()
        except* (CheckFailure, BenchmarkError) as error_group:
            result.failures += _flatten_error_messages(error_group)
        simulation.record_totals()
    result.elapsed_seconds = time.monotonic() - started_at
    return result


def _flatten_error_messages(error):
    if isinstance(error, ExceptionGroup):
        return [
            line
            for nested_error in error.exceptions
            for line in _flatten_error_messages(nested_error)
        ]
    return [str(error)]


class Simulation:
    def __init__(self, config, system, state, result):
        self._config, self._system, self._state, self._result = config, system, state, result
        self._recovery_monitor = RecoveryMonitor(system, state)
        self._scenario_counter = itertools.count()
        self._has_finished_faults = False
        self._probe_tasks = []
        self._restore_run = RestoreRun(system, state, result.seed, skip_waits=config.skip_waits)
        self._renewal_contexts = [
            ScenarioContext(
                state, Random(f"{result.seed} renewal {index}"), f"renewal-{index}", provider
            )
            for index, provider in zip(
                range(RENEWAL_COUNT), itertools.cycle(SAVED_METHOD_PROVIDERS), strict=False
            )
        ]

    async def run_workload(self):
        await self._configure_installation()
        async with asyncio.TaskGroup() as group:
            background_functions = (
                self._state.webhook_sender.send_webhooks,
                self._recovery_monitor.monitor_recoveries,
                self._system.supervise_processes,
                self._state.feed_readers["continuous"].follow_feed,
                self._run_probe_purchases,
            )
            tasks = [group.create_task(function()) for function in background_functions]
            customer_tasks = [
                group.create_task(self._run_scenarios(index))
                for index in range(self._config.concurrent_customers)
            ]
            customer_tasks.append(group.create_task(self._run_renewals()))
            await self._inject_faults()
            await self._finish_scenarios(customer_tasks)
            await self._verify_state("before the restore")
            await self._restore_backup()
            await self._verify_state("after the restore")
            if self._config.inject_errors:
                async with self._system.open_connection() as connection:
                    self._result.detected_errors = await check_injected_errors(
                        connection, self._state
                    )
            for task in tasks:
                task.cancel()

    async def _configure_installation(self):
        api = self._state.api
        for name, fake in self._state.providers.items():
            await api.call_api("PUT", f"/providers/{name}", fake.config)
        endpoint = {"url": self._state.service.url, "fulfills": True, "event_types": [ORDER_PAID]}
        await api.call_api("PUT", "/endpoints/shop", endpoint)
        for name in SAVED_METHOD_PROVIDERS:
            await api.post_request(f"/providers/{name}/check")
        await create_plans_and_fund(api, {fake.currency for fake in self._state.providers.values()})
        await import_due_subscriptions(
            self._system,
            self._state.model,
            self._restore_run.list_subscriber_ids()
            + [context.customer_id for context in self._renewal_contexts],
        )

    @property
    def _is_load_needed(self):
        return (
            self._state.webhook_sender.scheduled_count < self._config.delivery_count
            or not self._has_finished_faults
        )

    async def _run_scenarios(self, index):
        state, weights = self._state, [scenario.weight for scenario in SCENARIOS]
        await asyncio.sleep(index / self._config.concurrent_customers)
        while self._is_load_needed:
            if state.webhook_sender.backlog_size > MAX_WEBHOOK_BACKLOG:
                await asyncio.sleep(0.2)
                continue
            number = next(self._scenario_counter)
            rng = Random(f"{self._result.seed} story {number}")
            # Run each scenario once before sampling by weight, so that every run covers all.
            [scenario] = SCENARIOS[number : number + 1] or rng.choices(SCENARIOS, weights)
            provider = rng.choice(scenario.providers or list(state.providers))
            await self._run_scenario(
                scenario.function, ScenarioContext(state, rng, number, provider)
            )

    async def _run_renewals(self):
        """Start renewals while faults are injected. Each waits for the next maintenance run."""
        async with asyncio.TaskGroup() as group:
            for context in self._renewal_contexts:
                if self._has_finished_faults:
                    break
                group.create_task(self._run_scenario(renew_subscription, context))
                await asyncio.sleep(RENEWAL_INTERVAL_SECONDS)

    async def _run_probe_purchases(self):
        """Start the purchases that measure recovery time, independently of other scenarios."""
        rng = Random(f"{self._result.seed} purchases")
        async with asyncio.TaskGroup() as group:
            for number in itertools.count():
                if self._recovery_monitor.is_purchase_needed:
                    provider = rng.choice(list(self._state.providers))
                    context = ScenarioContext(self._state, rng, f"after-fault-{number}", provider)
                    self._probe_tasks.append(
                        group.create_task(self._run_scenario(purchase_goods, context))
                    )
                await asyncio.sleep(PURCHASE_INTERVAL_SECONDS)

    async def _run_scenario(self, function, context):
        with label_failures(f"{function.__name__} at {context.provider}"):
            await function(context)
        self._result.totals["scenarios"] += 1

    async def _inject_faults(self):
        rng = Random(f"{self._result.seed} faults")
        injector = FaultInjector(
            self._system, self._state, self._recovery_monitor, Random(f"{self._result.seed} aim")
        )
        fault_groups, timeout_faults = (
            injector.build_fault_groups(),
            injector.build_timeout_faults(),
        )
        fault_names = build_schedule(fault_groups, self._config.fault_count, rng)
        self._result.fault_counts.update(dict.fromkeys([*fault_names, *timeout_faults], 0))

        async def inject_fault(name, injector_function):
            if await injector_function() or await injector_function():
                self._record_fault(name)

        async def run_fault_group(fault_group):
            for index, name in enumerate(fault_names):
                if name in fault_group:
                    # Distribute faults over the load; reserve its end for the last recoveries.
                    await self._wait_for_deliveries(0.02 + 0.8 * index / len(fault_names))
                    await inject_fault(name, fault_group[name])

        async with asyncio.TaskGroup() as group:
            for fault_group in fault_groups:
                group.create_task(run_fault_group(fault_group))
            while self._config.skip_waits and timeout_faults:
                await self._wait_for_deliveries(0.1)
                group.create_task(inject_fault(*timeout_faults.popitem()))
        # A timeout would add to the recovery time of every fault that overlaps it.
        for name, injector_function in timeout_faults.items():
            await self._recovery_monitor.wait_for_recoveries()
            await inject_fault(name, injector_function)
        self._has_finished_faults = True

    def _record_fault(self, name):
        self._result.fault_counts[name] += 1
        self._recovery_monitor.record_fault_end(name)

    async def _wait_for_deliveries(self, fraction):
        webhook_sender, last_delivered_count = self._state.webhook_sender, -1
        while webhook_sender.delivered_count < fraction * self._config.delivery_count:
            if webhook_sender.delivered_count > last_delivered_count:
                last_delivered_count = webhook_sender.delivered_count
                deadline = time.monotonic() + STALL_TIMEOUT_SECONDS
            elif time.monotonic() > deadline:
                raise CheckFailure(f"no webhook was delivered for {STALL_TIMEOUT_SECONDS} s")
            await asyncio.sleep(0.05)

    async def _finish_scenarios(self, customer_tasks):
        """Wait for every recovery to be measured, then skip backoffs until `customer_tasks` end."""
        await self._wait_for_deliveries(0.9)
        await self._recovery_monitor.wait_for_recoveries()
        async with self._system.open_connection() as connection:
            async for _ in retry_until_timeout(
                "the last scenarios to end",
                max_interval_seconds=0.2,
                timeout_seconds=RENEWAL_TIMEOUT_SECONDS,
            ):
                await skip_backoffs(connection)
                if self._config.skip_waits:
                    await run_renewals_now(connection)
                if all(task.done() for task in customer_tasks + self._probe_tasks):
                    break

    async def _restore_backup(self):
        backup = BACKUP_TYPES[self._result.seed % len(BACKUP_TYPES)](self._system)
        await self._restore_run.run_stages(backup, lambda: self._record_fault(backup.fault_name))
        self._result.totals["scenarios across a restore"] += self._restore_run.scenario_count
        self._result.failures += self._restore_run.failures
        await self._finish_scenarios([])

    async def _verify_state(self, description):
        snapshot, differences = await wait_for_convergence(self._system, self._state)
        self._result.classifications = count_classifications(snapshot)
        if differences:
            raise ExceptionGroup(
                description,
                [
                    CheckFailure(f"{description}, {check} ({len(lines)} in total): {line}")
                    for check, lines in differences.items()
                    for line in lines[:5]
                ],
            )
        await self._system.run_command("verify")

    def record_totals(self):
        result, state, webhook_sender = self._result, self._state, self._state.webhook_sender
        fakes = state.providers.values()
        result.webhook_fault_counts = webhook_sender.fault_counts
        result.recovery_times = self._recovery_monitor.recovery_times
        result.totals.update(
            {
                "webhook deliveries acknowledged with 200": webhook_sender.delivered_count,
                "distinct events among them": sum(
                    webhook.is_acknowledged for webhook in webhook_sender.webhooks
                ),
                "deliveries retried after an error or disconnect": webhook_sender.retry_count,
                "orders": len(state.model.orders),
                "payments": len(state.model.payments),
                "refunds": sum(len(fake.refunds) for fake in fakes),
                "refunds cancelled": len(state.model.cancelled_refund_ids),
                "cancellations rejected after sending": state.rejected_cancellation_count,
                "refund batches": len(state.model.refund_batch_ids),
                "off-session charges": len(state.model.charges),
                "renewals": sum(
                    order.operation == "renewal" for order in state.model.orders.values()
                ),
                "plan changes": len(state.model.plans),
                "disputes": sum(len(fake.disputes) for fake in fakes),
                "provider calls with an injected fault": sum(
                    fake.fault_counts.total() for fake in fakes
                ),
                "provider calls answered with 429": sum(fake.throttled_count for fake in fakes),
                "refund attempts on an empty balance": sum(fake.unfunded_count for fake in fakes),
                "database connections closed": self._system.proxy.disconnect_count,
            }
        )
        errors = [
            line
            for line in self._system.read_logged_errors()
            if not any(all(part in line for part in parts) for parts in EXPECTED_ERROR_PARTS)
        ]
        result.failures += [
            f"logged ({len(errors)} in total): {line[:3000]}" for line in errors[:3]
        ]
