"""Fixtures for a sample database that is populated once through the API."""

import asyncpg
import pytest

from tests.fakes.stripe import FakeStripe
from tests.harness import open_harness
from tests.sql.sample_data import create_sample_data


@pytest.fixture(scope="session")
def _sample_database_cache():
    return {}


@pytest.fixture
async def sample_database(databases, _sample_database_cache):
    """The name and settings of the sample database."""
    if not _sample_database_cache:
        name, settings = await databases.create_migrated_database()
        async with open_harness(settings) as harness, FakeStripe() as stripe:
            await harness.put("/providers/stripe", stripe.config)
            await create_sample_data(harness, stripe)
            assert await harness.verify_ledger() == []
        _sample_database_cache.update(name=name, settings=settings)
    return _sample_database_cache["name"], _sample_database_cache["settings"]


@pytest.fixture
async def sql_connection(sample_database):
    """A connection to the sample database, in a transaction that is never committed."""
    conn = await asyncpg.connect(sample_database[1].database_url.get_secret_value())
    await conn.execute("BEGIN")
    yield conn
    await conn.close()
