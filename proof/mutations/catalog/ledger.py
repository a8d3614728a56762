"""Amounts, the ledger and its balances."""

from proof.mutations.mutation import (
    AddMigration,
    Mutation,
    Replace,
    disable_condition,
    drop_append_only_trigger,
    drop_constraint,
    drop_index,
    drop_trigger,
    get_violation_test,
)

SCHEMA = "sql/migrations/002_ledger.sql"
HEADERS = "ledger_transactions"
ENTRIES = "ledger_entries"
CONSTRAINTS_TESTS = "sql/test_constraints.py"
WALLETS_TESTS = "money_movement/wallets/test_wallets.py"
CHECKPOINTS_TESTS = "ledger/test_checkpoints.py"
OVERDRAFT_TEST = "sql/test_overdraft.py::test_concurrent_debits_cannot_overdraw_an_account"
COMPENSATION_TEST = f"{WALLETS_TESTS}::test_compensation_reverses_the_original_once_and_is_audited"

MUTATIONS = [
    Mutation(
        "currency_is_three_capitals",
        get_violation_test("lower_case_currency"),
        AddMigration("ALTER DOMAIN currency DROP CONSTRAINT currency_check"),
    ),
    Mutation(
        "amount_is_not_negative",
        get_violation_test("negative_amount"),
        AddMigration("ALTER DOMAIN amount DROP CONSTRAINT amount_check"),
    ),
    Mutation(
        "amount_is_a_whole_number",
        f"{CONSTRAINTS_TESTS}::test_every_amount_is_an_integer_and_every_currency_is_checked",
        Replace("sql/migrations/001_base.sql", "amount AS bigint", "amount AS numeric"),
    ),
    Mutation(
        "api_rejects_a_float_amount",
        "infrastructure/api/test_admin_api.py::test_invalid_field_returns_422_with_field_name_and_creates_no_order",
        Replace(
            "processor/infrastructure/api/fields.py", "Field(strict=True, ge=0,", "Field(ge=0,"
        ),
    ),
    Mutation(
        "reported_amount_is_in_range",
        "infrastructure/queues/test_dead_letters.py"
        "::test_authentic_invalid_event_is_dead_lettered_and_its_batch_settles",
        Replace("processor/providers/updates.py", " and minimum <= value <= MAX_AMOUNT_MINOR"),
    ),
    drop_constraint(HEADERS, "at_least_two_entries", get_violation_test("no_entries_declared")),
    drop_trigger(HEADERS, "transaction_has_entries", get_violation_test("no_entries")),
    Mutation(
        "entries_sum_to_zero",
        get_violation_test("unbalanced"),
        Replace(SCHEMA, "total <> 0", "false"),
    ),
    Mutation(
        "entries_sum_in_each_currency",
        get_violation_test("balanced_across_currencies"),
        Replace(SCHEMA, "GROUP BY transaction_id, currency)", "GROUP BY transaction_id)"),
    ),
    Mutation(
        "no_entry_is_added_later",
        get_violation_test("entries_appended_later"),
        Replace(SCHEMA, "OR (SELECT entry_count", "OR false AND (SELECT entry_count"),
    ),
    drop_constraint(ENTRIES, "no_zero_entry", get_violation_test("zero_entry")),
    drop_constraint(HEADERS, "one_transaction_per_key", get_violation_test("same_transaction_key")),
    drop_constraint(
        HEADERS, "one_transaction_per_reference", get_violation_test("same_transaction_reference")
    ),
    drop_constraint(
        ENTRIES, "one_entry_per_account", get_violation_test("ownerless_account_twice")
    ),
    drop_constraint(
        ENTRIES,
        "only_customer_accounts_name_a_customer",
        get_violation_test("wallet_without_a_customer"),
    ),
    drop_constraint(
        ENTRIES,
        "only_providers_and_funds_have_a_name",
        get_violation_test("clearing_of_no_provider"),
    ),
    drop_constraint(
        HEADERS, "known_transaction_type", get_violation_test("unknown_transaction_type")
    ),
    drop_constraint(ENTRIES, "known_account_type", get_violation_test("unknown_account_type")),
    drop_append_only_trigger(HEADERS),
    drop_append_only_trigger(ENTRIES),
    drop_append_only_trigger("audit_log"),
    Mutation(
        "history_cannot_be_truncated",
        f"{CONSTRAINTS_TESTS}::test_history_tables_are_append_only[audit_log]",
        Replace("sql/migrations/001_base.sql", " OR TRUNCATE ON %s", " ON %s"),
    ),
    drop_index("compensated_once", get_violation_test("compensated_twice")),
    Mutation(
        "second_compensation_is_rejected",
        COMPENSATION_TEST,
        Replace(
            "processor/accounting/corrections.py",
            'compensation := find_posted_transaction(uow, original_transaction.id, "compensation")',
            "compensation := None",
        ),
    ),
    Mutation(
        "only_stand_alone_is_compensated",
        f"{WALLETS_TESTS}::test_spent_credit_and_settlements_cannot_be_compensated",
        disable_condition(
            "processor/accounting/corrections.py",
            "original_transaction.type not in _COMPENSABLE_TYPES",
        ),
    ),
    Mutation(
        "wallet_is_a_liability",
        "money_movement/payments/test_classification.py::test_the_wallet_pays_first_and_the_provider_the_rest",
        Replace(
            "processor/ledger/accounts.py", '"customer_wallet": CREDIT', '"customer_wallet": DEBIT'
        ),
    ),
    Mutation(
        "checkpoints_wait_for_slow_writers",
        f"{CHECKPOINTS_TESTS}::test_a_checkpoint_misses_no_entry_that_commits_out_of_order",
        Replace(
            "processor/infrastructure/db/watermark.py", "while active_writers:", "while False:"
        ),
    ),
    drop_trigger(ENTRIES, "no_overdraft", get_violation_test("wallet_overdrawn")),
    Mutation(
        "no_fund_overdraft",
        get_violation_test("fund_overdrawn"),
        Replace(SCHEMA, "WHEN 'fund' THEN (", "WHEN 'fund' THEN 0 * ("),
    ),
    Mutation(
        "debits_of_one_account_are_serialized",
        f"{OVERDRAFT_TEST}[customer_wallet-read committed]",
        Replace(SCHEMA, "DO UPDATE SET owner = excluded.owner;", "DO NOTHING; PERFORM;"),
    ),
    Mutation(
        "debit_on_a_stale_snapshot_fails",
        f"{OVERDRAFT_TEST}[customer_wallet-repeatable read]",
        # The row is still locked, but no longer written.
        Replace(SCHEMA, "owner = excluded.owner;", "owner = excluded.owner WHERE false; PERFORM;"),
    ),
]
