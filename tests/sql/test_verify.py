"""`verify` detects ledger corruption injected by a superuser with triggers disabled."""

import os
import subprocess
from datetime import UTC, datetime

import pytest

from ledgerhook.processor.operations.maintenance.verify import load_checks, run_checks
from ledgerhook.processor.startup import open_services
from ledgerhook.sql import load_queries
from tests.commerce.funds.test_invariants import FUND_CORRUPTIONS
from tests.harness import build_environment
from tests.sql.statements import (
    build_adjustment_sql,
    build_customer_filter,
    build_entry,
    build_transaction_sql,
    build_update_sql,
)
from tests.support import CLI_COMMAND

# Maps each check to SQL that injects a corruption which the check must detect.
CORRUPTIONS = {
    "transactions_are_whole_and_balanced": build_transaction_sql(
        build_entry("fees", 5), build_entry("treasury", -4)
    ),
    "no_wallet_fund_or_debt_is_negative": build_adjustment_sql("busy", -101),
    "checkpoints_match_the_entries": build_update_sql(
        "ledger_checkpoints", "account_type = 'unapplied'", "amount_minor = amount_minor + 1"
    ),
    "customer_checkpoints_match_the_entries": build_update_sql(
        "customer_checkpoints", build_customer_filter("busy"), "amount_minor = amount_minor - 1"
    ),
    "running_totals_match_their_rows": "UPDATE running_totals SET amount = amount + 1",
    "wallets_cover_their_holds_and_credits": build_adjustment_sql("holding", -1),
    "paid_orders_are_booked_for_what_was_paid": build_update_sql(
        "orders", build_customer_filter("paid"), "paid_minor = 1001"
    ),
    "orders_agree_with_their_payment": build_update_sql(
        "payment_intents", build_customer_filter("paid"), "received_minor = 9"
    ),
    "paid_orders_have_their_fulfillment": (
        f"DELETE FROM fulfillments WHERE {build_customer_filter('paid')}"
    ),
    "received_money_settled_an_order_or_has_a_case": (
        f"DELETE FROM cases WHERE {build_customer_filter('underpaid')}"
    ),
    "unapplied_money_equals_the_open_cases": build_update_sql(
        "cases", build_customer_filter("underpaid"), "amount_minor = 899"
    ),
    "payments_agree_with_their_refunds": build_update_sql(
        "refunds", build_customer_filter("refunded"), "amount_minor = 99"
    ),
    "payments_agree_with_their_disputes_and_takebacks": "DELETE FROM disputes",
    "orders_agree_with_their_refunds": build_update_sql(
        "orders", build_customer_filter("refunded"), "refunded_minor = 99"
    ),
    "each_provider_holds_what_its_payments_left": build_update_sql(
        "ledger_entries", "account_name = 'bank'", "account_name = 'stripe'"
    ),
    "open_refunds_have_a_job_or_a_case": "DELETE FROM jobs WHERE queue = 'refunds'",
    "debts_equal_what_was_taken_from_spent_wallets": build_adjustment_sql(
        "in_debt", 1, "customer_debt"
    ),
    "withdrawals_payable_equal_the_open_requests": build_update_sql(
        "withdrawals", "true", "status = 'paid'"
    ),
    "paid_orders_gave_what_they_bought": "DELETE FROM entitlement_changes",
    "entitlements_end_when_their_history_says": build_update_sql(
        "entitlements", "true", "ends_at = now()"
    ),
    "orders_that_were_taken_back_give_nothing": build_update_sql(
        "orders", build_customer_filter("subscriber"), "state = 'refunded'"
    ),
    **{
        check: build_update_sql(table, condition, change)
        for check, (table, change, condition) in FUND_CORRUPTIONS.items()
    },
}


@pytest.fixture
async def corruption_verifier(databases, sample_database):
    name, settings = await databases.create_database(template=sample_database[0])

    async def corrupt_and_verify(statements):
        async with open_services(settings) as services:
            async with services.db.open_transaction() as conn:
                await conn.execute(f"SET LOCAL session_replication_role = replica; {statements}")
            return settings, {failure.check for failure in await run_checks(services.db)}

    yield corrupt_and_verify
    await databases.execute_sql(f"DROP DATABASE {name} (FORCE)")


@pytest.mark.parametrize("check", CORRUPTIONS)
async def test_verify_reports_the_failed_check(corruption_verifier, check):
    _, failed_checks = await corruption_verifier(CORRUPTIONS[check])
    assert check in failed_checks


def test_every_check_has_a_corruption_test():
    assert CORRUPTIONS.keys() == load_checks().keys()


async def test_verify_command_exits_with_1_and_prints_the_rows(corruption_verifier):
    settings, _ = await corruption_verifier(build_adjustment_sql("busy", -101))
    environment = os.environ | build_environment(settings)
    process = subprocess.run(
        [*CLI_COMMAND, "verify"], env=environment, capture_output=True, text=True
    )
    assert process.returncode == 1
    assert "no_wallet_fund_or_debt_is_negative" in process.stdout and "busy" in process.stdout


async def test_a_recent_payment_of_an_older_order_is_checked_against_that_order(harness, stripe):
    order = await harness.create_order()
    since = datetime.now(UTC)
    await harness.pay_order(stripe, order)
    check_names = {"received_money_settled_an_order_or_has_a_case"}
    assert await run_checks(harness.db, since, check_names) == []

    harness.verify_on_teardown = False
    await harness.execute_sql("UPDATE orders SET payment_id = NULL")
    assert {
        failure.check for failure in await run_checks(harness.db, since, check_names)
    } == check_names


async def test_incremental_checks_do_not_rescan_a_range_per_row(harness):
    async with harness.db.open_transaction("begin_report") as conn:
        await conn.execute(load_queries("db")["configure_range_joins"])
        incremental_checks = {name: sql for name, sql in load_checks().items() if "$1" in sql}
        plans = {
            name: await conn.fetch(f"EXPLAIN {sql}", "1")
            for name, sql in incremental_checks.items()
        }
    nested_loop_checks = {name for name, plan in plans.items() if "Nested Loop" in str(plan)}
    assert nested_loop_checks == {"fund_corrections_reverse_their_expense"}  # key lookup; rare rows
