"""Wallets: reservations, top-ups, expiring and promotional credit, withdrawals."""

from proof.mutations.mutation import (
    SHARED_LOCKS,
    Mutation,
    Replace,
    disable_condition,
    drop_constraint,
    drop_trigger,
    get_violation_test,
)

WALLET = "processor/money_movement/wallets/wallet.py"
WITHDRAWALS = "processor/money_movement/withdrawals/lifecycle.py"
UNSPENT_CREDITS = "processor/money_movement/wallets/unspent_credits.py"
DEBTS = "processor/money_movement/refunds/debts.py"
REVERSAL = "processor/money_movement/refunds/payment_reversal.py"
REWARDS = "processor/commerce/referral_rewards.py"
REWARDS_TESTS = "commerce/test_referral_rewards.py"
PAYOUTS_TESTS = "money_movement/wallets/test_payouts.py"
PAYOUT_CHECK_TEST = f"{PAYOUTS_TESTS}::test_a_customer_check_guards_every_payout"
WALLETS_TESTS = "money_movement/wallets/test_wallets.py"
WALLET_PAYMENTS_TESTS = "money_movement/wallets/test_wallet_payments.py"
RESERVATION_TEST = (
    f"{WALLET_PAYMENTS_TESTS}::test_funds_held_by_an_unpaid_order_cannot_be_spent_or_debited"
)
CREDIT_EXPIRY_TEST = (
    f"{WALLETS_TESTS}"
    "::test_earliest_expiring_credit_is_spent_first_and_only_the_remainder_is_written_off"
)
TOPUP_TEST = (
    "money_movement/payments/test_classification.py::test_topup_credits_exactly_the_received_amount"
)

MUTATIONS = [
    Mutation(
        "overdraft_is_rejected_before_the_write",
        RESERVATION_TEST,
        disable_condition(WALLET, "amount_minor > limit_minor"),
    ),
    Mutation(
        "unpaid_order_reserves_its_wallet_part",
        RESERVATION_TEST,
        Replace("sql/queries/wallets.sql", "sum(wallet_minor)", "0 * sum(wallet_minor)"),
    ),
    Mutation(
        "reservation_applies_within_its_batch",
        f"{WALLET_PAYMENTS_TESTS}::test_two_orders_in_one_batch_cannot_both_hold_the_same_wallet_money",
        Replace(WALLET, "Order: _get_order_reservation, "),
    ),
    Mutation(
        "wallet_orders_are_serialized",
        f"{WALLET_PAYMENTS_TESTS}::test_two_transactions_cannot_both_hold_the_same_wallet_money",
        SHARED_LOCKS,
    ),
    Mutation(
        "refund_reserves_wallet_money",
        "money_movement/refunds_and_disputes/test_refunds.py::test_refunding_a_topup_holds_the_wallet_money_first",
        Replace("sql/queries/wallets.sql", "sum(amount_minor)", "0 * sum(amount_minor)"),
    ),
    drop_constraint("orders", "topup_is_plain", get_violation_test("topup_with_a_discount")),
    drop_trigger(
        "orders", "credited_topup_is_booked", get_violation_test("topup_paid_but_not_posted")
    ),
    drop_trigger(
        "ledger_transactions",
        "booked_topup_is_credited",
        get_violation_test("topup_posted_but_not_paid"),
    ),
    Mutation(
        "topup_credits_what_arrived",
        TOPUP_TEST,
        Replace(
            "processor/money_movement/orders/lifecycle.py",
            "beneficiary_account, payment.received_minor,",
            "beneficiary_account, order.external_minor,",
        ),
    ),
    Mutation(
        "soonest_to_expire_is_spent_first",
        CREDIT_EXPIRY_TEST,
        Replace(UNSPENT_CREDITS, "credit.expires_at or _MAX_TIMESTAMP, credit.id", "credit.id"),
    ),
    Mutation(
        "expired_credit_cannot_be_spent",
        CREDIT_EXPIRY_TEST,
        Replace(WALLET, " - self.expired_minor)", ")"),
    ),
    Mutation(
        "reserved_credit_is_not_written_off",
        f"{WALLETS_TESTS}::test_order_keeps_held_credit_after_the_credit_expires",
        Replace(
            WALLET, "free_minor=credit.free_minor - drawn_minor", "free_minor=credit.free_minor"
        ),
    ),
    Mutation(
        "refunded_credit_keeps_its_type",
        f"{WALLETS_TESTS}::test_released_and_refunded_credit_keeps_its_type_and_expiry",
        Replace(
            "processor/money_movement/refunds/order_refunds.py",
            "restore_wallet_credits(uow, order.customer_id, order.id, amount_minor)",
        ),
    ),
    Mutation(
        "promotional_credit_is_not_withdrawn",
        f"{WALLETS_TESTS}::test_a_withdrawal_takes_only_cash_and_is_paid_or_returned_once",
        Replace(WITHDRAWALS, ", cash_only=True"),
    ),
    Mutation(
        "withdrawal_is_decided_once",
        f"{WALLETS_TESTS}::test_a_withdrawal_takes_only_cash_and_is_paid_or_returned_once",
        disable_condition(WITHDRAWALS, 'withdrawal.status != "requested"'),
    ),
    Mutation(
        "debt_blocks_withdrawals",
        "money_movement/refunds_and_disputes/test_disputes.py"
        "::test_a_spent_topup_becomes_a_debt_that_blocks_withdrawals_and_is_not_netted",
        Replace(DEBTS, "if payment_debts or ", "if "),
    ),
    Mutation(
        "promotional_credit_does_not_cover_a_chargeback",
        f"{PAYOUTS_TESTS}::test_promotional_credit_does_not_cover_a_chargeback",
        Replace(REVERSAL, ".cash_minor,", ".available_minor,"),
        Replace(REVERSAL, ", cash_only=True"),
    ),
    Mutation(
        "withdrawal_is_checked_when_paid",
        f"{PAYOUT_CHECK_TEST}[customer_suspended]",
        Replace(WITHDRAWALS, "payout_requested(uow, Payout(withdrawal.customer_id))"),
    ),
    Mutation(
        "topup_refund_is_checked_as_a_payout",
        f"{PAYOUT_CHECK_TEST}[customer_in_debt]",
        Replace(
            "processor/money_movement/refunds/creation.py",
            "payout_requested(uow, Payout(refund.customer_id, payment.id))",
        ),
    ),
    Mutation(
        "topup_refund_is_checked_when_sent",
        f"{PAYOUTS_TESTS}::test_a_topup_refund_is_checked_again_before_it_is_sent",
        Replace(
            "processor/money_movement/refunds/refund_queue.py",
            "payout_requested(uow, Payout(payment.customer_id, payment.id))",
            "pass",
        ),
    ),
    Mutation(
        "dispute_blocks_payouts",
        f"{PAYOUT_CHECK_TEST}[dispute_in_progress]",
        Replace("processor/wiring.py", ", reject_disputed_payout"),
    ),
    Mutation(
        "pause_blocks_paying_a_withdrawal",
        f"{PAYOUTS_TESTS}::test_a_withdrawal_is_not_paid_during_a_pause",
        disable_condition(WITHDRAWALS, "provider := uow.find_row(_PROVIDERS_BY_PAUSE, True)"),
    ),
    Mutation(
        "treasury_is_not_overdrawn",
        f"{PAYOUTS_TESTS}::test_a_funded_treasury_is_not_overdrawn",
        disable_condition("processor/ledger/treasury.py", "amount_minor > balance_minor"),
    ),
    Mutation(
        "reward_requires_the_minimum_payment",
        f"{REWARDS_TESTS}::test_a_payment_below_the_minimum_earns_nothing",
        disable_condition(REWARDS, "_get_retained_amount(order) < minimum_minor"),
    ),
    Mutation(
        "spent_reward_is_a_debt_that_blocks_payouts",
        f"{REWARDS_TESTS}::test_a_refund_below_the_minimum_makes_spent_rewards_a_debt[False]",
        Replace(DEBTS, " or reward_debts"),
    ),
    Mutation(
        "withdrawn_topup_earns_no_reward",
        f"{REWARDS_TESTS}::test_withdrawing_the_qualifying_topup_revokes_the_rewards",
        Replace(REWARDS, "min(retained_minor, net_minor)", "retained_minor"),
    ),
    Mutation(
        "used_currency_keeps_its_exponent",
        "ledger/test_currencies.py::test_a_used_currency_stays_usable_with_its_exponent[2]",
        Replace("sql/queries/currencies.sql", "SET pinned = true", "SET pinned = false"),
    ),
    drop_trigger(
        "orders",
        "total_changed_promotion_uses",
        "ledger/test_running_totals.py::test_concurrent_writers_do_not_wait_and_the_cache_rebuilds",
    ),
    Mutation(
        "withdrawals_are_serialized",
        "money_movement/test_races.py::test_concurrent_withdrawals_cannot_overdraw_the_wallet",
        SHARED_LOCKS,
    ),
    drop_constraint(
        "withdrawals", "one_withdrawal_per_key", get_violation_test("same_withdrawal_key")
    ),
]
