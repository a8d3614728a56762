import asyncio
import itertools
import json
import os
from contextlib import AsyncExitStack

import asyncpg
import pytest
import structlog
from hypothesis import HealthCheck, settings

from ledgerhook.processor.infrastructure.db.migrations import apply_migrations
from ledgerhook.processor.infrastructure.outbox.events import EVENT_TYPES
from ledgerhook.processor.startup import open_services
from ledgerhook.processor.wiring import register_features
from tests.fakes.stripe import FakeStripe
from tests.fakes.webhook_receiver import run_receiver
from tests.harness import build_settings, open_harness, replace_database_name
from tests.servers import run_test_servers

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
# The default renderer takes most of a second over each logged exception.
structlog.configure(
    processors=[structlog.processors.format_exc_info, structlog.processors.KeyValueRenderer()]
)
register_features()
_database_counter = itertools.count()


@pytest.fixture(scope="session")
def servers():
    with run_test_servers() as test_servers:
        yield test_servers


class DatabaseFactory:
    """Creates databases from a template that is migrated once per mode."""

    def __init__(self, servers):
        self.servers = servers
        self.templates = {}

    async def execute_sql(self, statement):
        conn = await asyncpg.connect(self.servers.database_url)
        try:
            await conn.execute(statement)
        finally:
            await conn.close()

    async def create_database(self, template="template0", mode="test"):
        name = f"test_{os.getpid()}_{next(_database_counter)}"
        await self.execute_sql(f"CREATE DATABASE {name} TEMPLATE {template} STRATEGY file_copy")
        url = replace_database_name(self.servers.database_url, name)
        return name, build_settings(url, self.servers.redis_url, mode)

    async def create_migrated_database(self, mode="test"):
        if mode not in self.templates:
            name, template_settings = await self.create_database(mode=mode)
            async with open_services(template_settings) as services:
                await apply_migrations(services.db)
            self.templates[mode] = name
        return await self.create_database(self.templates[mode], mode)


@pytest.fixture(scope="session")
def databases(servers):
    return DatabaseFactory(servers)


async def assert_events_match_models(harness):
    """Assert that stored events, which are serialized without their models, match them exactly."""
    for event_type, data in await harness.execute_sql("SELECT type, data FROM events LIMIT 200"):
        event_model = EVENT_TYPES[event_type].model_validate_json(data)
        assert event_model.model_dump(mode="json") == json.loads(data), event_type


async def assert_event_ids_are_unique(harness):
    assert not await harness.execute_sql(
        "SELECT min(type) FROM published_events GROUP BY event_id HAVING count(*) > 1"
    )


@pytest.fixture
async def harness_factory(databases):
    """A factory of isolated installations. Teardown runs `verify` on each."""
    harnesses, database_names = [], []
    async with AsyncExitStack() as stack:

        async def create_harness(mode="test"):
            name, harness_settings = await databases.create_migrated_database(mode)
            database_names.append(name)
            harnesses.append(await stack.enter_async_context(open_harness(harness_settings)))
            return harnesses[-1]

        yield create_harness
        for harness in harnesses:
            assert not harness.verify_on_teardown or await harness.verify_ledger() == []
            await assert_events_match_models(harness)
            await assert_event_ids_are_unique(harness)
    await asyncio.gather(
        *(databases.execute_sql(f"DROP DATABASE {name} (FORCE)") for name in database_names)
    )


@pytest.fixture
async def harness(harness_factory):
    return await harness_factory()


@pytest.fixture
async def receiver():
    async with run_receiver() as webhook_receiver:
        yield webhook_receiver


@pytest.fixture
async def stripe(harness):
    """A loopback fake of Stripe, configured in `harness` as the provider `stripe`."""
    async with FakeStripe() as fake_stripe:
        await harness.put("/providers/stripe", fake_stripe.config)
        yield fake_stripe
