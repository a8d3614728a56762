"""Generates months of history in minutes: one day's data is created by API, then copied by SQL.

Copying rows that the product wrote keeps them consistent with the schema, and `verify` checks them.
Webhook bodies are omitted, as if retention had purged them. Events and notifications keep the
current timestamp, so that retention keeps them and their tables grow with the others.
"""

import asyncpg
import uvloop

from bench.harness import stripe
from bench.harness.settlement import build_order_request, create_orders, settle_payments
from bench.harness.support import wait_until

HIGH_VOLUME_CUSTOMER_ID = "busy-customer"
COPY_COUNT = 200
# Counts per copy. At two ledger entries each they total 5,000,000, with 1,000,000 in one wallet.
PAYMENT_COUNT = 7_500
WALLET_TRANSACTION_COUNT = 5_000
FIRST_PAYMENT_NUMBER = 2 * 10**9
COPIED_TABLES = (
    "orders",
    "payment_intents",
    "payment_events",
    "fulfillments",
    "ledger_transactions",
    "ledger_entries",
    "wallet_credits",
    "wallet_draws",
    "events",
    "notices",
)
# An id starts with its timestamp in hexadecimal microseconds. Decrementing the fifth digit shifts
# it back by this interval, which is 19 hours.
SHIFT_MICROSECONDS = 16**9
UNSHIFTED_COLUMNS = (("events", "created_at"), ("notices", "created_at"))
DERIVED_ID_COLUMNS = (("events", "derived_id"), ("fulfillments", "id"))
UNIQUE_TEXT_COLUMNS = ("idempotency_key", "provider_reference")
LIST_COLUMNS_SQL = """
    SELECT column_name, data_type FROM information_schema.columns
    WHERE (table_schema, table_name) = (current_schema(), $1)
      AND is_identity = 'NO' AND is_generated = 'NEVER'
"""
MAX_CHECKPOINT_LAG_ENTRIES = 1000
CHECKPOINT_LAG_SQL = """
    SELECT max(id) - (SELECT coalesce(max(through_entry_id), 0) FROM ledger_checkpoints)
    FROM ledger_entries
"""
RESET_MAINTENANCE_SQL = """
    WITH deleted_runs AS (DELETE FROM upkeep_runs)
    UPDATE jobs SET due_at = now() WHERE queue = 'commerce_maintenance'
"""
HAS_MAINTENANCE_RUN_SQL = """
    SELECT count(*) = (SELECT count(*) FROM upkeep_runs)
    FROM jobs WHERE queue = 'commerce_maintenance'
"""


class HistoryGenerator:
    """Populates a new installation through `generate_history`."""

    def __init__(self, app, run):
        self._app = app
        self._copy_count = 0
        payments = create_orders(
            app, run.build_payments(PAYMENT_COUNT, first_number=FIRST_PAYMENT_NUMBER)
        )
        settle_payments(app, payments)
        transaction_count = run.scale_count(WALLET_TRANSACTION_COUNT)
        credit = {"currency": stripe.CURRENCY, "amount_minor": (transaction_count - 1) * 100}
        credit |= {"reason": "benchmark", "cash": True}
        app.call_api("POST", f"/customers/{HIGH_VOLUME_CUSTOMER_ID}/wallet-adjustments", credit)
        app.send_requests(
            [
                build_order_request(app, HIGH_VOLUME_CUSTOMER_ID, 100)
                for _ in range(transaction_count - 1)
            ]
        )
        self._id_timestamp_prefix = int(payments[0].order_id.partition("_")[2][:5], 16)

    def generate_history(self, fraction):
        """Populate to `fraction` of the full size, vacuum, and wait for the maintenance tasks."""
        app = self._app
        app.stop_worker()
        uvloop.run(self._insert_copies(round(COPY_COUNT * fraction)))
        app.execute_sql("VACUUM ANALYZE")
        app.execute_sql("CHECKPOINT")
        app.execute_sql(RESET_MAINTENANCE_SQL)
        app.start_worker()
        wait_until(
            lambda: (
                app.execute_sql(CHECKPOINT_LAG_SQL) < MAX_CHECKPOINT_LAG_ENTRIES
                and app.execute_sql(HAS_MAINTENANCE_RUN_SQL)
            ),
            "the maintenance tasks to complete",
            timeout_seconds=1800,
            interval_seconds=1,
        )

    async def _insert_copies(self, copy_count):
        connection = await asyncpg.connect(self._app.servers.database_url)
        try:
            # Disable triggers in this session only, because tables are populated one at a time.
            await connection.execute("SET session_replication_role = replica")
            if self._copy_count == 0:
                await _move_rows_to_template(connection)
            for table in COPIED_TABLES:
                columns = dict(await connection.fetch(LIST_COLUMNS_SQL, table))
                for copy_index in range(self._copy_count, copy_count):
                    await connection.execute(
                        self._build_insert_sql(table, columns, COPY_COUNT - copy_index)
                    )
            self._copy_count = copy_count
        finally:
            await connection.close()

    def _build_insert_sql(self, table, columns, shift_count):
        values = [
            f"left({name}, 5) || left(md5({name} || {shift_count}), 25)"
            if (table, name) in DERIVED_ID_COLUMNS
            else name
            if (table, name) in UNSHIFTED_COLUMNS
            else self._build_shift_expression(name, data_type, shift_count)
            for name, data_type in columns.items()
        ]
        return (
            f"INSERT INTO {table} ({', '.join(columns)}) "
            f"SELECT {', '.join(values)} FROM template.{table}"
        )

    def _build_shift_expression(self, column, data_type, shift_count):
        if data_type.startswith("timestamp"):
            return f"{column} - interval '{shift_count * SHIFT_MICROSECONDS // 1000} milliseconds'"
        if data_type not in ("text", "json", "jsonb"):
            return column
        shifted_expression = (
            f"replace({column}::text, '_{self._id_timestamp_prefix:05x}', "
            f"'_{self._id_timestamp_prefix - shift_count:05x}')"
        )
        if column in UNIQUE_TEXT_COLUMNS:
            return f"coalesce(nullif({shifted_expression}, {column}), {column} || '-{shift_count}')"
        return f"{shifted_expression}::{data_type}"


async def _move_rows_to_template(connection):
    await connection.execute("CREATE SCHEMA template")
    for table in COPIED_TABLES:
        await connection.execute(f"CREATE TABLE template.{table} AS TABLE {table}")
    truncated_tables = ", ".join((*COPIED_TABLES, "ledger_checkpoints", "customer_checkpoints"))
    await connection.execute(f"TRUNCATE {truncated_tables} CASCADE")
