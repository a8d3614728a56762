"""The encryption key is rotated without downtime, after which the old key is not needed."""

import asyncio

import asyncpg
import pytest

from ledgerhook.processor.base.errors import SetupError
from ledgerhook.processor.operations.installation import key_rotation
from ledgerhook.processor.operations.installation.key_rotation import (
    list_encrypted_columns,
    require_known_keys,
    rotate_encryption_key,
)
from tests.harness import ENCRYPTION_KEY as OLD_KEY
from tests.harness import open_harness
from tests.operations.support import copy_settings, generate_encryption_key, run_cli
from tests.support import create_stripe_payment, open_connection

NEW_KEY = generate_encryption_key()


def build_settings_with_keys(harness, *keys):
    return copy_settings(harness.db.settings, encryption_keys=",".join(keys))


async def test_every_binary_column_is_hash_or_covered_by_rotation(harness):
    binary_columns = await harness.execute_sql(
        "SELECT table_name || '.' || column_name FROM information_schema.columns "
        "WHERE table_schema = 'public' AND data_type = 'bytea' AND column_name NOT LIKE '%hash'"
    )
    assert {name for (name,) in binary_columns} == set(map(str, list_encrypted_columns()))
    for column in list_encrypted_columns():  # an append-only table rejects even a no-op update
        await harness.execute_sql(
            f"UPDATE {column.table} SET {column.name} = {column.name} WHERE false"
        )


async def test_new_key_decrypts_all_values_after_rotation_under_load(harness, stripe):
    original_response = await harness.post(
        "/keys", {"name": "desk", "scopes": ["read"]}, idempotency_key="desk"
    )
    _, pending_payment, _ = await create_stripe_payment(harness, stripe)
    order, _, deliveries = await create_stripe_payment(harness, stripe)
    await harness.post_webhooks(*deliveries)

    async with open_harness(build_settings_with_keys(harness, NEW_KEY)) as new_key_harness:
        with pytest.raises(SetupError, match="lacks the key"):
            await require_known_keys(new_key_harness.db)
    async with open_harness(
        build_settings_with_keys(harness, NEW_KEY, OLD_KEY)
    ) as both_keys_harness:
        rotation_task = asyncio.create_task(run_cli(both_keys_harness.db.settings, "rotate-key"))
        while not rotation_task.done():
            await both_keys_harness.post_webhooks(
                *(await create_stripe_payment(both_keys_harness, stripe))[2]
            )
            await asyncio.sleep(0.1)
        assert f"{len(deliveries)}  provider_webhook_events.body" in await rotation_task

    async with open_harness(build_settings_with_keys(harness, NEW_KEY)) as rotated_harness:
        for column in list_encrypted_columns():
            table, name, key, _ = column
            for row_key, ciphertext in await rotated_harness.execute_sql(
                f"SELECT {key}, {name} FROM {table}"
            ):
                assert ciphertext is None or rotated_harness.db.cipher.decrypt_value(
                    ciphertext, row_key
                ), column
        assert (await rotated_harness.reload_resource(pending_payment))[
            "checkout_url"
        ] == pending_payment["checkout_url"]
        replayed_response = await rotated_harness.post(
            "/keys", {"name": "desk", "scopes": ["read"]}, idempotency_key="desk"
        )
        assert replayed_response == original_response
        await rotated_harness.drain_queues()
        assert (await rotated_harness.reload_resource(order))["paid_minor"] == 1000


async def test_rotation_reencrypts_old_ciphertext_written_by_in_flight_batch(
    harness, stripe, monkeypatch
):
    ((old_value,),) = await harness.execute_sql("SELECT credentials FROM providers")
    async with (
        open_harness(build_settings_with_keys(harness, NEW_KEY, OLD_KEY)) as both_keys_harness,
        open_connection(harness) as batch_conn,
    ):
        wait_for_transactions, rotation_passes = key_rotation._wait_for_open_transactions, []

        async def wait_with_concurrent_batch(db):
            rotation_passes.append(True)
            if len(rotation_passes) == 2:
                await batch_conn.execute("BEGIN")
                await batch_conn.execute("UPDATE providers SET credentials = $1", old_value)
                commit_task = asyncio.create_task(
                    batch_conn.execute("SELECT pg_sleep(0.3); COMMIT")
                )
                rotation_passes.append(commit_task)
            await wait_for_transactions(db)

        monkeypatch.setattr(key_rotation, "_wait_for_open_transactions", wait_with_concurrent_batch)
        assert (await rotate_encryption_key(both_keys_harness.db, lambda _rows: None))[
            "providers.credentials"
        ] == 2


async def test_stored_webhook_can_be_reencrypted_but_not_modified(harness, stripe):
    await harness.post_webhooks(*(await create_stripe_payment(harness, stripe))[2])
    for sql_expression in ("set_byte(body, 20, get_byte(body, 20) # 1)", "'other' || body"):
        with pytest.raises(asyncpg.CheckViolationError):
            await harness.execute_sql(f"UPDATE provider_webhook_events SET body = {sql_expression}")
