"""Database constraints reject each invalid state written with direct SQL."""

from typing import get_args

import asyncpg
import pytest

from ledgerhook.processor.money_movement.records.orders import OrderState
from tests.sql.statements import (
    build_adjustment_sql,
    build_copy_sql,
    build_customer_filter,
    build_entries_sql,
    build_entry,
    build_transaction_sql,
    build_update_sql,
)


def build_order_update(customer_id, changes):
    return build_update_sql("orders", build_customer_filter(customer_id), changes)


def build_payment_update(customer_id, changes):
    return build_update_sql("payment_intents", build_customer_filter(customer_id), changes)


def build_transfer_sql(account, owner=None, **header):
    return build_transaction_sql(
        build_entry(account, 5, owner), build_entry("treasury", -5), **header
    )


FEE_ENTRY, TREASURY_ENTRY = build_entry("fees", 5), build_entry("treasury", -5)
FIRST_TRANSACTION_SQL = build_transaction_sql(
    FEE_ENTRY, TREASURY_ENTRY, id="txn_1", idempotency_key="key", reference_id="reference"
)

# Maps each violation to its SQL and the constraint or trigger that rejects it.
VIOLATIONS = {
    "lower_case_currency": (build_payment_update("pending", "currency = 'eur'"), "currency_check"),
    "negative_amount": (build_payment_update("pending", "amount_minor = -1"), "amount_check"),
    "no_entries": (build_transaction_sql(entry_count=2), "transaction_is_whole"),
    "no_entries_declared": (build_transaction_sql(entry_count=0), "at_least_two_entries"),
    "unbalanced": (
        build_transaction_sql(FEE_ENTRY, build_entry("treasury", -4)),
        "transaction_is_whole",
    ),
    "balanced_across_currencies": (
        build_transaction_sql(FEE_ENTRY, build_entry("treasury", -5, currency="USD")),
        "transaction_is_whole",
    ),
    "zero_entry": (
        build_transaction_sql(FEE_ENTRY, TREASURY_ENTRY, build_entry("promotions", 0)),
        "no_zero_entry",
    ),
    "entries_appended_later": (
        FIRST_TRANSACTION_SQL
        + build_entries_sql("txn_1", build_entry("promotions", 5), build_entry("adjustments", -5)),
        "transaction_is_whole",
    ),
    "entries_without_a_transaction": (
        build_entries_sql("txn_1", FEE_ENTRY, TREASURY_ENTRY),
        "transaction_is_whole",
    ),
    "same_transaction_key": (
        FIRST_TRANSACTION_SQL + build_transfer_sql("fees", idempotency_key="key"),
        "one_transaction_per_key",
    ),
    "same_transaction_reference": (
        FIRST_TRANSACTION_SQL + build_transfer_sql("fees", reference_id="reference"),
        "one_transaction_per_reference",
    ),
    "ownerless_account_twice": (
        build_transaction_sql(FEE_ENTRY, FEE_ENTRY, build_entry("treasury", -10)),
        "one_entry_per_account",
    ),
    "wallet_without_a_customer": (
        build_adjustment_sql(None, 5),
        "only_customer_accounts_name_a_customer",
    ),
    "clearing_of_a_customer": (
        build_transfer_sql("platform_clearing", "ann"),
        "only_customer_accounts_name_a_customer",
    ),
    "clearing_of_no_provider": (
        build_transfer_sql("provider_clearing"),
        "only_providers_and_funds_have_a_name",
    ),
    "compensated_twice": (
        FIRST_TRANSACTION_SQL
        + build_transfer_sql("fees", compensates_id="txn_1")
        + build_transfer_sql("fees", compensates_id="txn_1"),
        "compensated_once",
    ),
    "wallet_overdrawn": (build_adjustment_sql("busy", -101), "no_overdraft"),
    "fund_overdrawn": (build_adjustment_sql("empty", -1, "fund"), "no_overdraft"),
    "unknown_transaction_type": (build_transfer_sql("fees", type="gift"), "known_transaction_type"),
    "unknown_account_type": (build_transfer_sql("slush"), "known_account_type"),
    "unknown_order_state": (build_order_update("pending", "state = 'lost'"), "known_order_state"),
    "unknown_operation": (build_order_update("pending", "operation = 'rent'"), "known_operation"),
    "unknown_payment_status": (
        build_payment_update("pending", "status = 'lost'"),
        "known_payment_status",
    ),
    "unknown_payment_event": (build_copy_sql("payment_events", type="lost"), "known_payment_event"),
    "parts_do_not_sum_to_total": (
        build_order_update("pending", "external_minor = 999"),
        "parts_add_up",
    ),
    "discount_over_subtotal": (
        build_order_update("pending", "discount_minor = 1001, external_minor = 0"),
        "parts_add_up",
    ),
    "refunded_over_paid": (
        build_order_update("paid", "refunded_minor = 1001"),
        "refunds_within_paid",
    ),
    "order_inserted_as_refunded": (
        build_copy_sql(
            "orders",
            build_customer_filter("paid"),
            id="ord_2",
            idempotency_key="k",
            state="refunded",
        ),
        "order_starts_unpaid_or_paid",
    ),
    "paid_order_reopened": (
        build_order_update("paid", "state = 'pending'"),
        "order_moves_as_allowed",
    ),
    "same_order_key": (
        build_copy_sql("orders", build_customer_filter("pending"), id="ord_2"),
        "one_order_per_key",
    ),
    "same_payment_key": (
        build_copy_sql("payment_intents", build_customer_filter("pending"), id="pay_2"),
        "one_payment_per_key",
    ),
    "same_provider_reference": (
        build_copy_sql(
            "payment_intents", build_customer_filter("paid"), id="pay_2", idempotency_key="k"
        ),
        "one_payment_per_reference",
    ),
    "succeeded_without_money": (
        build_payment_update("pending", "status = 'succeeded'"),
        "succeeded_means_received",
    ),
    "written_off_over_received": (
        build_payment_update("paid", "written_off_minor = 1001"),
        "kept_within_received",
    ),
    "same_case": (build_copy_sql("cases", id="case_2"), "one_case_per_subject"),
    "second_manual_decision": (build_copy_sql("manual_decisions"), "one_decision_per_payment"),
    "same_webhook": (build_copy_sql("provider_webhook_events", id="whk_2"), "one_row_per_event"),
    "webhook_rewritten": (
        build_update_sql("provider_webhook_events", "true", "provider_event_id = id"),
        "only_the_status_changes",
    ),
    "same_payment_event": (
        build_copy_sql("payment_events", provider_event_id=None) * 2,
        "one_row_per_payment_event",
    ),
    "fulfillment_of_no_order": (
        build_copy_sql("fulfillments", id="ful_2", order_id="no"),
        "parent_exists",
    ),
    "event_of_no_payment": (build_copy_sql("payment_events", payment_id="no"), "parent_exists"),
    "order_deleted": ("DELETE FROM orders", "rows_stay"),
    "payment_renamed": (build_payment_update("pending", "id = 'pay_other'"), "rows_stay"),
    "second_fulfillment": (build_copy_sql("fulfillments", id="ful_2"), "one_fulfillment_per_order"),
    "topup_with_a_discount": (
        build_order_update("topping_up", "discount_minor = 1, external_minor = 999"),
        "topup_is_plain",
    ),
    "topup_paid_but_not_posted": (
        build_order_update("topping_up", "state = 'paid'"),
        "credited_topup_is_booked",
    ),
    "topup_posted_but_not_paid": (
        build_copy_sql(
            "orders", build_customer_filter("topping_up"), id="ord_2", idempotency_key="k"
        )
        + build_adjustment_sql(
            "topping_up", 1000, type="topup", reference_type="order", reference_id="ord_2"
        ),
        "booked_topup_is_credited",
    ),
    "unknown_refund_status": (
        build_update_sql("refunds", "true", "status = 'lost'"),
        "known_refund_status",
    ),
    "same_refund_key": (
        build_copy_sql("refunds", build_customer_filter("refunding"), id="ref_2"),
        "one_refund_per_key",
    ),
    "same_refund_at_the_provider": (
        build_copy_sql(
            "refunds", build_customer_filter("refunded"), id="ref_2", idempotency_key="k"
        ),
        "one_refund_per_reference",
    ),
    "wallet_part_paid_out": (
        build_update_sql("refunds", build_customer_filter("refunded"), "payment_id = NULL"),
        "wallet_part_returns_to_the_wallet",
    ),
    "same_dispute": (build_copy_sql("disputes", id="dsp_2"), "one_dispute_per_reference"),
    "same_withdrawal_key": (build_copy_sql("withdrawals", id="wdr_2"), "one_withdrawal_per_key"),
    "fund_share_over_the_payment": (
        build_order_update("ann", "fund_minor = 1001"),
        "fund_share_within_external",
    ),
    "expense_corrected_twice": (
        build_copy_sql("fund_movements", "type = 'correction'", id="mov_2"),
        "corrected_once",
    ),
    "negative_income": (
        build_copy_sql("fund_movements", "type = 'income'", id="mov_2", amount_minor=-1),
        "movement_goes_the_right_way",
    ),
    "income_without_a_payment": (
        build_copy_sql("fund_movements", "type = 'income'", id="mov_2", payment_id=None),
        "known_movement",
    ),
    "second_trial": (build_copy_sql("trials"), "one_trial_per_customer"),
    "entitlement_deleted": (
        f"DELETE FROM entitlements WHERE {build_customer_filter('on_trial')}",
        "entitlements_are_kept",
    ),
    "order_applied_twice": (
        build_copy_sql(
            "entitlement_changes", build_customer_filter("renewing"), id="chg_2", action="changed"
        ),
        "order_applies_once",
    ),
    "second_open_cart": (build_copy_sql("carts", id="cart_2"), "one_open_cart_per_customer"),
    "cart_bought_without_an_order": (
        build_update_sql("carts", "true", "status = 'purchased'"),
        "purchased_cart_names_its_order",
    ),
    "second_open_checkout_session": (
        build_copy_sql("checkout_sessions", id="cks_2", channel="chat"),
        "one_open_checkout_session_per_customer",
    ),
    "code_unredeemed": (
        build_update_sql("access_codes", "true", "status = 'unclaimed', redeemed_by = NULL"),
        "code_is_used_once",
    ),
    "renewal_without_consent": (
        build_copy_sql("entitlements", build_customer_filter("on_trial"), id="ent_2")
        + build_copy_sql("renewals", entitlement_id="ent_2"),
        "renewal_needs_consent",
    ),
    "renewal_by_unchecked_provider": (
        build_update_sql("renewals", "true", "provider = 'stripe'"),
        "recurring_needs_check",
    ),
    "failed_check_allows_charges": (
        "INSERT INTO provider_checks VALUES ('bank', now(), 'refused', true)",
        "failed_check_allows_nothing",
    ),
    "case_resolved_with_a_balance": (
        build_update_sql("cases", build_customer_filter("underpaid"), "status = 'resolved'"),
        "resolved_case_holds_no_money",
    ),
    "test_mode_changed_to_live": (
        build_update_sql("installation", "true", "mode = 'live'"),
        "mode_is_for_good",
    ),
}


async def get_violated_constraint(sql_connection, statements):
    """Return the immediate or deferred constraint that `statements` violate, or `None`."""
    await sql_connection.execute("SAVEPOINT attempt")
    try:
        await sql_connection.execute(f"{statements}; SET CONSTRAINTS ALL IMMEDIATE")
    except asyncpg.IntegrityConstraintViolationError as error:
        return error.constraint_name
    finally:
        await sql_connection.execute("ROLLBACK TO attempt")
    return None


@pytest.mark.parametrize("violation", VIOLATIONS)
async def test_database_rejects_constraint_violation(sql_connection, violation):
    statements, constraint = VIOLATIONS[violation]
    assert await get_violated_constraint(sql_connection, statements) == constraint


async def test_database_accepts_valid_statements(sql_connection):
    assert (
        await get_violated_constraint(
            sql_connection, FIRST_TRANSACTION_SQL + build_adjustment_sql("busy", -100)
        )
        is None
    )


@pytest.mark.parametrize(
    "table",
    [
        "ledger_transactions",
        "ledger_entries",
        "payment_events",
        "manual_decisions",
        "fulfillments",
        "fulfillment_outcomes",
        "consents",
        "renewal_consents",
        "audit_log",
        "fund_movements",
        "fund_allocations",
        "entitlement_changes",
        "trials",
    ],
)
async def test_history_tables_are_append_only(sql_connection, table):
    column = (
        "posted_at" if "posted_at" in await list_columns(sql_connection, table) else "created_at"
    )
    for statement in (f"UPDATE {table} SET {column} = now()", f"DELETE FROM {table}"):
        assert await get_violated_constraint(sql_connection, statement) == "only_grows"
    with pytest.raises(asyncpg.CheckViolationError, match=f"TRUNCATE on {table} "):
        await sql_connection.execute(f"TRUNCATE {table} CASCADE")


async def list_columns(sql_connection, table):
    return [
        column.name for column in (await sql_connection.prepare(f"TABLE {table}")).get_attributes()
    ]


async def test_every_amount_is_an_integer_and_every_currency_is_checked(harness):
    columns = await harness.execute_sql(
        "SELECT table_name, column_name, data_type, domain_name FROM information_schema.columns"
        " JOIN pg_tables ON (schemaname, tablename) = (table_schema, table_name)"
        " WHERE table_schema = 'public'"
    )
    assert {table for table, name, *_ in columns if name == "currency"} > {"orders"}
    # These caches sum an unbounded number of amounts, which can overflow `bigint`.
    aggregate_tables = {"ledger_checkpoints", "customer_checkpoints", "payment_hours"}
    for table, name, data_type, domain in columns:
        if (table, name) != ("providers", "rate_limit_per_second"):
            assert data_type not in ("real", "double precision", "money"), (table, name)
        if name.endswith("_minor"):
            assert data_type == ("numeric" if table in aggregate_tables else "bigint"), (
                table,
                name,
            )
        if name.split("_")[-1] == "currency":
            # Adding a column of the domain rewrites its table, so a later one has a constraint.
            assert domain == "currency" or await harness.execute_sql(
                "SELECT true FROM pg_constraint WHERE conrelid = $1::text::regclass"
                " AND pg_get_constraintdef(oid) LIKE $2",
                table,
                f"%({name} ~ '^[A-Z]{{3}}$'%",
            ), (table, name)


async def test_order_state_changes_follow_the_transition_table(sql_connection):
    refund_states = {"partially_refunded", "refunded"}
    allowed_transitions = {
        "draft": {"pending", "paid", "cancelled", "expired"},
        "pending": {"paid", "cancelled", "expired"},
        "cancelled": set(),
        "expired": {"paid"},
        "paid": {"fulfilled", *refund_states},
        "fulfilled": refund_states,
        "partially_refunded": {"paid", "fulfilled", "refunded"},
        "refunded": {"paid", "fulfilled", "partially_refunded"},
    }
    for source_state in get_args(OrderState):
        await sql_connection.execute(
            "SET session_replication_role = replica;"
            + build_order_update("pending", f"state = '{source_state}'")
            + "RESET session_replication_role"
        )
        other_states = set(get_args(OrderState)) - {source_state}
        reachable_states = {
            target_state
            for target_state in other_states
            if not await get_violated_constraint(
                sql_connection, build_order_update("pending", f"state = '{target_state}'")
            )
        }
        assert reachable_states == allowed_transitions[source_state], source_state
