"""Dramatiq's actors run every batch, and its middleware surrounds them."""

import asyncio
import copy
import sys

import pytest
from dramatiq import Middleware
from dramatiq.middleware import Retries, SkipMessage
from redis import Redis

from ledgerhook.processor.infrastructure.queues import attempts, runner
from ledgerhook.processor.infrastructure.queues.jobs import enqueue_job
from ledgerhook.processor.infrastructure.queues.queue import (
    QUEUES,
    ExternalCall,
    make_noop_command,
)
from ledgerhook.processor.infrastructure.services import CALL_TIMEOUT_SECONDS
from ledgerhook.workers import supervisor, worker
from ledgerhook.workers.broker import JobBroker
from tests.fakes.base import Fault
from tests.harness import wait_until
from tests.money_movement.support import create_refund
from tests.support import CliProcess

OPERATOR_MODULE = """
from dramatiq import Middleware
from dramatiq.middleware import TimeLimit
from ledgerhook.processor.base.logs import log
from ledgerhook.workers.actors import broker

class Recorder(Middleware):
    def before_process_message(self, broker, message):
        log.info("message_started", actor=message.actor_name, arguments=message.args)

broker.add_middleware(TimeLimit())
broker.add_middleware(Recorder())
"""


@pytest.fixture
def install_handler(monkeypatch):
    """Return a function that replaces the handler of the `carts` queue."""

    def replace_handler(handler, **changes):
        queue = copy.replace(QUEUES["carts"], handler=handler, **changes)
        monkeypatch.setattr(runner, "QUEUES", {"carts": queue})

    return replace_handler


def install_middleware(monkeypatch, *middleware):
    def create_broker(settings):
        broker = JobBroker(settings)
        for item in middleware:
            broker.add_middleware(item)
        return broker

    monkeypatch.setattr(worker, "JobBroker", create_broker)


async def enqueue_jobs(harness, partition, job_count=1):
    def add_jobs(uow):
        for index in range(job_count):
            enqueue_job(uow, "carts", f"{partition}-{index}", partition)

    await harness.db.commit_command(add_jobs)


async def wait_for_value(get_value):
    return await wait_until(lambda: asyncio.sleep(0, get_value()))


async def test_middleware_surrounds_batches_and_receives_their_errors(
    harness, monkeypatch, install_handler
):
    active_partitions, handled_partitions, errors = [], {}, {}

    class Recorder(Middleware):
        has_skipped = False

        def before_process_message(self, broker, message):
            if not self.has_skipped:
                self.has_skipped = True
                raise SkipMessage
            active_partitions.append(message.args[0])

        def after_process_message(self, broker, message, *, result=None, exception=None):
            active_partitions.remove(message.args[0])
            if exception:
                errors[message.args[0]] = type(exception)

    async def fail_call(_services):
        raise KeyError

    def handle_job(_uow, job):
        handled_partitions[job.lane] = list(active_partitions)
        if job.lane == "handler":
            raise ZeroDivisionError
        return ExternalCall(fail_call) if job.lane == "call" else None

    install_handler(handle_job)
    install_middleware(monkeypatch, Recorder(), Retries())
    partitions = ("call", "handler", "valid")
    for partition in partitions:
        await enqueue_jobs(harness, partition)
    async with worker.run_worker(harness.services, ["carts"], threads=1):
        await wait_for_value(lambda: (len(errors), len(handled_partitions)) == (2, 3))

    assert handled_partitions == {partition: [partition] for partition in partitions}
    assert errors == {"call": KeyError, "handler": ZeroDivisionError}
    assert await harness.count_rows("jobs WHERE queue = 'carts' AND reason IS NOT NULL") == 2


async def test_hung_calls_occupy_no_thread_and_hold_up_no_other_call(harness, install_handler):
    release_event, hung_job_ids = asyncio.Event(), []

    def handle_job(_uow, job):
        async def send_request(_services):
            if job.lane == "slow" and job.subject_id != "slow-0":
                hung_job_ids.append(job.id)
                await release_event.wait()
            return make_noop_command(None)

        return ExternalCall(send_request)

    async def has_only_hung_jobs():
        return await harness.count_rows("jobs WHERE queue = 'carts'") == len(hung_job_ids) == 499

    install_handler(handle_job, calls_per_partition=500)
    await enqueue_jobs(harness, "slow", 500)
    async with worker.run_worker(harness.services, ["carts"], threads=1):
        await wait_until(has_only_hung_jobs)
        await enqueue_jobs(harness, "fast", 600)
        await wait_until(has_only_hung_jobs)
        asyncio.get_running_loop().call_later(0.1, release_event.set)
    assert await harness.count_rows("jobs WHERE queue = 'carts'") == 0


async def test_dramatiq_command_runs_a_pool_that_drains_its_calls_on_sigterm(
    harness, stripe, tmp_path
):
    payment = await harness.pay_order(stripe, await harness.create_order())
    stripe.inject_fault(Fault.HANG_AFTER, operation="refund")
    with Redis.from_url(harness.services.settings.redis_url.get_secret_value()) as client:
        client.flushall()  # earlier tests leave messages for their own providers
    refund = await create_refund(harness, payment, 400)
    (tmp_path / "my_workers.py").write_text(OPERATOR_MODULE)
    arguments = ["my_workers", "--processes", "1", "--queues", "refunds", "--path", str(tmp_path)]
    command = (sys.executable, "-m", "dramatiq", "--skip-logging")
    with CliProcess(harness, tmp_path, *arguments, command=command) as pool:
        line = await pool.wait_for_log_event("message_started")
        await wait_for_value(lambda: stripe.call_counts["refund"])
        await wait_until(lambda: harness.count_rows("workers WHERE queues = '{refunds}'"))
        await wait_until(lambda: harness.count_rows("jobs WHERE queue = 'commerce_maintenance'"))
        pool.process.terminate()
        await pool.wait_for_log_event("stopping")
        stripe.release_hung_requests()
        assert await asyncio.to_thread(pool.process.wait) == 0

    assert (line["actor"], line["arguments"]) == ("refunds.drain", ["stripe"])
    assert (await harness.reload_resource(refund))["status"] == "succeeded"
    assert await harness.count_rows("workers") == 0


def test_shutdown_outlasts_a_call_and_ends_within_30_seconds():
    assert (
        CALL_TIMEOUT_SECONDS
        < worker._SHUTDOWN_GRACE_SECONDS
        < supervisor._STOP_TIMEOUT_SECONDS
        < 30
    )


@pytest.mark.parametrize("query_name", ["claim_jobs", "claim_newest_jobs"])
async def test_only_a_claim_that_finds_jobs_commits_durably(harness, monkeypatch, query_name):
    monkeypatch.setattr(attempts, "select_throttled_claim_query", lambda *_arguments: query_name)

    async def is_claim_durable():
        await harness.execute_sql("SELECT setval('commit_barrier', 2)")
        await attempts.attempt_batch(
            harness.db, queue, "wallet", 10, attempts.MIN_DUE_AT, is_throttled=True
        )
        return bool(await harness.count_rows("commit_barrier WHERE last_value = 1"))

    queue = copy.replace(QUEUES["carts"], handler=lambda _uow, _job: None)
    assert not await is_claim_durable()
    await enqueue_jobs(harness, "wallet")
    assert await is_claim_durable()
