from contextlib import AsyncExitStack
from datetime import timedelta

import pytest_asyncio

from tests.harness import open_harness
from tests.providers.provider_harness import FAKE_PROVIDERS, ProviderHarness


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def shared_harness(databases):
    """One `AppHarness` per module. The fakes keep running for as long as it can call them."""
    name, settings = await databases.create_migrated_database()
    async with AsyncExitStack() as stack:
        yield stack, await stack.enter_async_context(open_harness(settings))
    await databases.execute_sql(f"DROP DATABASE {name} (FORCE)")


@pytest_asyncio.fixture(loop_scope="module")
async def provider_harness_factory(shared_harness):
    stack, harness = shared_harness
    fakes = []

    async def create_provider_harness(provider_type, **options):
        fakes.append(await stack.enter_async_context(FAKE_PROVIDERS[provider_type](**options)))
        return await ProviderHarness(harness, fakes[-1]).configure_provider()

    yield create_provider_harness
    for fake in fakes:
        fake.clear_faults()
    assert await harness.verify_ledger() == []
    await harness.execute_sql("DELETE FROM jobs")
    await harness.execute_sql("DELETE FROM poll_cursors WHERE name <> 'payments'")
    harness.clock_offset = timedelta()
