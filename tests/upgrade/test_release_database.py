"""A database that release ba3d4de wrote works after an upgrade. `generate_dump.py` made it."""

import json
from collections import Counter
from contextlib import AsyncExitStack
from datetime import UTC, datetime

import pytest

from ledgerhook.processor.infrastructure.db.migrations import apply_migrations
from ledgerhook.processor.startup import open_services
from tests.fakes.webhook_receiver import run_receiver
from tests.harness import build_settings, open_harness
from tests.providers.provider_harness import FAKE_PROVIDERS
from tests.upgrade.installation import poll_until
from tests.upgrade.interface import SNAPSHOT_PATH
from tests.upgrade.recording import import_fake_state, read_recording, restore_dump

RECORDING = read_recording()
RELEASED_NAMES = json.loads(SNAPSHOT_PATH.read_text())["names"]
BALANCES_QUERY = """
SELECT account_type, coalesce(customer_id, account_name, ''), currency, sum(amount_minor)::bigint
FROM ledger_entries GROUP BY 1, 2, 3
"""


@pytest.fixture
async def released(installation):
    await restore_dump(installation.database_url)
    return installation


@pytest.fixture
async def upgraded(released, servers):
    """Today's server on the migrated dump, with its clock set to the time of the dump."""
    settings = build_settings(released.database_url, servers.redis_url)
    async with open_services(settings) as services:
        await apply_migrations(services.db)
    async with open_harness(settings) as harness:
        harness.api_key = RECORDING["api_key"]
        elapsed = datetime.now(UTC) - datetime.fromisoformat(RECORDING["recorded_at"])
        harness.advance_clock(seconds=-elapsed.total_seconds())
        yield harness


async def fetch_balances(installation):
    """Return debits minus credits, by account type, owner and currency."""
    rows = await installation.fetch_rows(BALANCES_QUERY)
    return Counter({tuple(account): balance_minor for *account, balance_minor in rows})


def list_differences(expected, actual, location):
    """Compare two JSON values. `actual` may have additional fields."""
    if isinstance(expected, dict) and isinstance(actual, dict):
        for field, value in expected.items():
            yield from list_differences(value, actual.get(field, ...), f"{location}.{field}")
    elif isinstance(expected, list) and isinstance(actual, list) and len(expected) == len(actual):
        for index, pair in enumerate(zip(expected, actual, strict=True)):
            yield from list_differences(*pair, f"{location}[{index}]")
    elif expected != actual:
        yield f"{location}: expected {expected!r:.200}, got {actual!r:.200}"


async def test_the_dump_has_rows_in_every_table_and_a_job_in_every_queue(released):
    tables = {column.partition(".")[0] for column in RELEASED_NAMES["columns"]}
    assert [t for t in sorted(tables) if not await released.fetch_rows(f"SELECT FROM {t}")] == []
    queues = await released.fetch_column("SELECT DISTINCT queue FROM jobs WHERE due_at IS NOT NULL")
    assert sorted(queues) == RELEASED_NAMES["queues"]


async def test_migrating_keeps_every_balance_and_passes_verify(released):
    balances = await fetch_balances(released)
    await released.run_command("migrate")
    await released.run_command("verify")
    assert await fetch_balances(released) == balances


async def test_migrating_rewrites_no_table(released):
    """A rewrite blocks all queries of its table, for a time that grows with the table."""
    sql = (
        "SELECT relname, relfilenode FROM pg_class WHERE relkind = 'r'"
        " AND relname <> 'referral_program'"  # it has at most one row
    )
    table_files = {tuple(row) for row in await released.fetch_rows(sql)}
    await released.run_command("migrate")
    assert table_files <= {tuple(row) for row in await released.fetch_rows(sql)}


async def test_the_api_returns_the_responses_that_the_release_returned(upgraded):
    differences = []
    for path, expected in RECORDING["responses"].items():
        actual = await upgraded.get(path)
        if path == "/keys":  # the harness has created one more
            actual["data"] = [key for key in actual["data"] if key["name"] == "upgrade"]
        if path.startswith("/events") and "has_more" in actual:  # the cursor has gained a suffix
            actual["next_cursor"] = actual["next_cursor"].partition("-")[0]
        differences += list_differences(expected, actual, path)
    assert differences == []


async def test_an_idempotency_key_sent_to_the_release_replays_its_response(released, upgraded):
    request, balances = RECORDING["idempotent_request"], await fetch_balances(released)
    response = await upgraded.post(request["path"], request["body"], idempotency_key=request["key"])
    assert list(list_differences(request["response"], response, "response")) == []
    assert await fetch_balances(released) == balances


async def test_a_console_session_opened_by_the_release_stays_valid(upgraded):
    url, headers = f"{upgraded.url}/console/", {"Cookie": RECORDING["console_cookie"]}
    async with upgraded.http.get(url, headers=headers, allow_redirects=False) as response:
        assert response.status == 200


@pytest.fixture
async def fakes(upgraded):
    """The providers as the release left them. Only their ports have changed."""
    async with AsyncExitStack() as stack:
        restored = {}
        for name, state in RECORDING["fakes"].items():
            fake = restored[name] = FAKE_PROVIDERS[name]()
            fake.credentials = state["credentials"]  # before its routes are built from them
            import_fake_state(await stack.enter_async_context(fake), state)
            await upgraded.execute_sql(
                "UPDATE providers SET api_url = $2 WHERE name = $1", name, fake.url
            )
        yield restored


async def test_pending_jobs_finish_and_move_the_expected_money(released, upgraded, fakes):
    harness, stripe = upgraded, fakes["stripe"]
    balances = await fetch_balances(released)
    job_ids = await released.fetch_column(
        "SELECT id FROM jobs WHERE queue <> 'commerce_maintenance'"
    )
    undelivered_ids = {
        each["event_id"] for each in await harness.list_resources("/deliveries?limit=100")
    }
    harness.advance_clock(minutes=1)
    started_at = harness.db.clock()
    await harness.run_maintenance_tasks("recover_after_restore")

    async def are_jobs_finished():
        await harness.drain_queues()
        harness.advance_clock(seconds=1)
        return not await harness.execute_sql(
            "SELECT id FROM jobs WHERE id = ANY($1::text[])", job_ids
        )

    async with run_receiver() as endpoint, run_receiver() as notice_channel:
        await harness.put("/endpoints/shop", {"url": endpoint.url, "fulfills": True})
        await harness.put("/notice-channels/team", {"kind": "slack", "url": notice_channel.url})
        await poll_until(are_jobs_finished, timeout_seconds=60)
        # The `carts` job must do this purchase: a maintenance task would do it too.
        assert (await harness.get_wallet("cart_owner"))["balance_minor"] == 2000 - 1500
        harness.advance_clock(hours=1)
        await harness.drain_queues("commerce_maintenance")
        await harness.drain_queues()

    changes = await fetch_balances(released)
    changes.subtract(balances)
    expected_changes = {
        ("provider_clearing", name, fake.currency): 1000 for name, fake in fakes.items()
    }
    # The polled payment, the off-session charge and the refund.
    expected_changes["provider_clearing", "stripe", "EUR"] += 1200 + 1300 - 250
    expected_changes |= {
        ("customer_wallet", "refunding", "EUR"): 250,
        ("customer_wallet", "cart_owner", "EUR"): 1500,
        ("customer_wallet", "renewing", "EUR"): 1000,
    }
    assert {
        account: change_minor
        for account, change_minor in changes.items()
        if change_minor and account[0] != "platform_clearing"
    } == expected_changes
    assert [refund.amount_minor for refund in stripe.refunds.values()] == [250]
    assert (stripe.call_counts["charge"], stripe.call_counts["cancel_checkout"]) == (1, 1)

    messages = endpoint.list_messages(secret=RECORDING["endpoint_secret"])
    assert undelivered_ids and undelivered_ids <= {message["id"] for message in messages}
    received = {
        (each["type"], each["data"].get("order", each["data"]).get("customer_id"))
        for each in messages
    }
    assert {("fulfillment.requested", "unfulfilled"), ("renewal.succeeded", "renewing")} <= received
    assert any(b"underpayment" in body for _, _, body in notice_channel.requests)
    finished_tasks = await released.fetch_column(
        "SELECT step FROM upkeep_runs WHERE finished_at > $1 AND error IS NULL", started_at
    )
    assert {name for name in RELEASED_NAMES["maintenance_tasks"] if ":" not in name} <= {
        *finished_tasks
    }
    assert await harness.verify_ledger() == []
