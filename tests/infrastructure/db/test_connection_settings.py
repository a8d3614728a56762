"""Connection URLs work as hosting providers issue them, and a failure names its cause."""

import pytest
from pydantic import ValidationError

from ledgerhook.processor.base.errors import SetupError
from ledgerhook.processor.infrastructure.db import connector
from ledgerhook.processor.infrastructure.db.migrations import apply_migrations
from ledgerhook.processor.startup import open_checked_services, open_services
from tests.harness import build_settings, replace_database_name
from tests.infrastructure.db.proxy import run_proxy
from tests.operations.support import copy_settings


@pytest.fixture
def settings(servers):
    return build_settings(servers.database_url, servers.redis_url)


async def assert_connects(settings):
    async with open_services(settings) as services:
        assert await services.db.fetch_rows("SELECT 1") == [(1,)]


async def get_setup_error(settings, *, migrate=False):
    with pytest.raises(SetupError, match=r"^[^\n]+$") as error:
        async with (open_services if migrate else open_checked_services)(settings) as services:
            await apply_migrations(services.db)
    return str(error.value)


@pytest.mark.parametrize(
    "query",
    [
        "channel_binding=prefer&connect_timeout=10&gssencmode=disable&sslsni=1",
        "keepalives=1&keepalives_idle=30&target_session_attrs=read-write&options=-c%20jit%3Doff",
        "pgbouncer=true&connection_limit=1&schema=public&supa=base-pooler.x",
    ],
)
async def test_url_with_parameters_of_other_drivers_connects(settings, query):
    async with run_proxy(settings) as proxy:
        await assert_connects(proxy.build_settings(settings, query=query))


@pytest.mark.parametrize(
    ("query", "expected_cause"),
    [
        ("sslmode=prefer&channel_binding=require", "channel_binding=require"),
        ("ssl=true", "rejected SSL"),
        ("sslrootcert=system", "rejected SSL"),
        ("sslmode=verify-ca&sslrootcert=missing.pem", "sslrootcert"),
        ("gssencmode=require", "gssencmode"),
        ("require_auth=scram-sha-256", "require_auth"),
        ("target_session_attrs=standby", "target attribute"),
        ("sslmode=always", "sslmode"),
        ("colour=red", "colour"),
        ("connect_timeout=soon", "not a valid"),
    ],
)
async def test_unmet_url_parameter_is_named_in_one_line(settings, query, expected_cause):
    async with run_proxy(settings) as proxy:
        assert expected_cause in await get_setup_error(proxy.build_settings(settings, query=query))


async def test_unresponsive_first_host_is_skipped(settings, monkeypatch):
    monkeypatch.setattr(connector, "CONNECT_TIMEOUT_SECONDS", 0.5)
    async with run_proxy(settings) as silent_proxy, run_proxy(settings) as proxy:
        silent_proxy.is_silent = True
        await assert_connects(proxy.build_settings(settings, f"{silent_proxy.host},{proxy.host}"))
        assert len(silent_proxy.client_writers) == 1


@pytest.mark.parametrize("password", ["hunter/2", "12/hunter", "12#hunter", "12?hunter", "a@b/c"])
def test_password_with_an_unescaped_delimiter_is_rejected(servers, password):
    for urls in [
        (f"postgresql://ann:{password}@127.0.0.1/ledgerhook", servers.redis_url),
        (servers.database_url, f"redis://:{password}@127.0.0.1"),
    ]:
        with pytest.raises(ValidationError, match="%2F"):
            build_settings(*urls)


@pytest.mark.parametrize("url", ["redis://:hunter2", "unix:///none?password=hunter2&colour=red"])
async def test_invalid_redis_url_is_reported_without_its_password(settings, url):
    message = await get_setup_error(copy_settings(settings, redis_url=url))
    assert message == "REDIS_URL has an invalid host, port or parameter"


async def test_missing_privilege_and_read_only_database_are_named(harness):
    settings = harness.db.settings
    async with run_proxy(settings) as proxy:
        unprivileged_settings = proxy.build_settings(settings, query="role=pg_monitor")
        assert "permission denied" in await get_setup_error(unprivileged_settings)
        assert "permission denied" in await get_setup_error(unprivileged_settings, migrate=True)
        read_only_settings = proxy.build_settings(settings, query="default_transaction_read_only=1")
        assert "read-only" in await get_setup_error(read_only_settings, migrate=True)


async def test_migrate_rejects_a_database_that_cannot_store_all_text(databases, settings):
    await databases.execute_sql(
        "CREATE DATABASE latin TEMPLATE template0 ENCODING LATIN1 LOCALE 'C'"
    )
    url = replace_database_name(databases.servers.database_url, "latin")
    message = await get_setup_error(copy_settings(settings, database_url=url), migrate=True)
    assert "LATIN1" in message and "UTF8" in message
