"""Database constraints on the commerce tables, tested with direct SQL."""

import asyncpg
import pytest

from tests.commerce.support import (
    build_selection,
    buy_plan,
    issue_access_code,
    put_plan,
    redeem_code,
)


def build_copy_sql(table, changes):
    return f"INSERT INTO {table} SELECT (jsonb_populate_record(t, '{changes}')).* FROM {table} t"


CONSTRAINTS_BY_STATEMENT = {
    build_copy_sql("trials", "{}"): "one_trial_per_customer",
    build_copy_sql("carts", '{"id": "x"}'): "one_open_cart_per_customer",
    "UPDATE carts SET status = 'purchased'": "purchased_cart_names_its_order",
    build_copy_sql("checkout_sessions", '{"id": "x"}'): "one_open_checkout_session_per_customer",
    build_copy_sql(
        "catalog_versions", '{"id": "x", "version": 2, "prices": {"EUR": 0.5}}'
    ): "amounts_check",
    build_copy_sql(
        "catalog_versions", '{"id": "x", "version": 2, "prices": {"eur": 5}}'
    ): "amounts_check",
    "UPDATE catalog_versions SET period_days = 1": "only_grows",
    "DELETE FROM entitlement_changes": "only_grows",
    "UPDATE access_codes SET status = 'unclaimed', redeemed_by = NULL": "code_is_used_once",
    "INSERT INTO referrals VALUES ('a', 'a', now(), 'waiting')": "nobody_refers_themselves",
    "INSERT INTO renewals (entitlement_id, customer_id, enabled, currency, max_price_minor, cycle,"
    " failures) SELECT id, 'ann', true, 'EUR', 1, 1, 0 FROM entitlements": "renewal_needs_consent",
}


async def test_database_rejects_invalid_commerce_rows(harness):
    await put_plan(harness, trial_days=7)
    await buy_plan(harness, "trial")
    await redeem_code(harness, await issue_access_code(harness))
    await harness.put("/customers/bob/cart", build_selection())
    await harness.put("/customers/bob/checkout-session", build_selection())
    for statement, constraint in CONSTRAINTS_BY_STATEMENT.items():
        with pytest.raises(asyncpg.IntegrityConstraintViolationError) as exc_info:
            await harness.execute_sql(statement)
        assert exc_info.value.constraint_name == constraint
