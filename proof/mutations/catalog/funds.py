"""Funds: contributions, refunds and expense allocation."""

from proof.mutations.mutation import (
    Mutation,
    Replace,
    disable_condition,
    drop_append_only_trigger,
    drop_constraint,
    drop_index,
    drop_trigger,
    get_violation_test,
)

CONTRIBUTIONS = "processor/commerce/funds/contributions.py"
EXPENSES = "processor/commerce/funds/expenses.py"
CONTRIBUTIONS_TESTS = "commerce/funds/test_contributions.py"
EXPENSES_TESTS = "commerce/funds/test_expenses.py"
SHARES_TESTS = "commerce/funds/test_shares.py"
INCOME_TEST = (
    f"{CONTRIBUTIONS_TESTS}"
    "::test_only_the_share_of_a_settled_non_test_order_is_credited_to_the_fund"
)
INVALID_HISTORY_TEST = f"{EXPENSES_TESTS}::test_database_rejects_invalid_fund_history"

MUTATIONS = [
    Mutation(
        "only_the_share_enters_a_fund",
        INCOME_TEST,
        Replace(CONTRIBUTIONS, '"income", order.fund_minor', '"income", order.paid_minor'),
    ),
    Mutation(
        "test_order_gives_a_fund_nothing",
        INCOME_TEST,
        Replace(CONTRIBUTIONS, "order.fund_name and not order.test", "order.fund_name"),
    ),
    drop_constraint(
        "orders", "fund_share_within_external", get_violation_test("fund_share_over_the_payment")
    ),
    drop_index("one_income_per_payment", INVALID_HISTORY_TEST),
    Mutation(
        "fund_refunds_end_at_the_income",
        f"{CONTRIBUTIONS_TESTS}::test_partial_refunds_totaling_the_payment_reverse_exactly_the_income",
        Replace(CONTRIBUTIONS, " - _calculate_fund_reversal(previous_order)"),
    ),
    Mutation(
        "fund_refund_takes_only_the_members_part",
        f"{CONTRIBUTIONS_TESTS}::test_platform_covers_a_member_shortfall_and_is_repaid_first",
        Replace(CONTRIBUTIONS, "debit_minor = min(", "debit_minor = max("),
    ),
    Mutation(
        "expense_is_within_the_balance",
        f"{EXPENSES_TESTS}::test_invalid_input_is_rejected_with_the_relevant_values",
        disable_condition(EXPENSES, "amount_minor > balance_minor"),
    ),
    Mutation(
        "expenses_are_serialized",
        f"{EXPENSES_TESTS}::test_concurrent_expenses_cannot_overdraw_the_fund",
        Replace(
            "processor/commerce/funds/members.py",
            "    get_fund_lock_name,\n)",
            "    None,\n)",
        ),
    ),
    Mutation(
        "share_is_within_the_member_balance",
        f"{SHARES_TESTS}::test_shares_sum_to_the_amount_and_are_as_even_as_remainders_allow",
        Replace("processor/commerce/funds/shares.py", " and balances[member] > base_share_minor"),
    ),
    drop_trigger("fund_movements", "movement_is_allocated", INVALID_HISTORY_TEST),
    drop_trigger("fund_allocations", "allocations_add_up", INVALID_HISTORY_TEST),
    drop_constraint(
        "fund_movements", "known_movement", get_violation_test("income_without_a_payment")
    ),
    drop_constraint(
        "fund_movements", "movement_goes_the_right_way", get_violation_test("negative_income")
    ),
    drop_index("corrected_once", get_violation_test("expense_corrected_twice")),
    drop_append_only_trigger("fund_movements"),
    drop_append_only_trigger("fund_allocations"),
]
