"""Refunds and disputes."""

from proof.mutations.mutation import (
    SHARED_LOCKS,
    Mutation,
    Replace,
    disable_condition,
    drop_constraint,
    get_violation_test,
)

AMOUNTS = "processor/money_movement/refunds/amounts.py"
CREATION = "processor/money_movement/refunds/creation.py"
REFUND_QUEUE = "processor/money_movement/refunds/refund_queue.py"
MATCHING = "processor/money_movement/refunds/matching.py"
CANCELLATION = "processor/money_movement/refunds/cancellation.py"
CANCELLATION_TESTS = "money_movement/refunds_and_disputes/test_cancellation.py"
RETRIES_TESTS = "money_movement/refunds_and_disputes/test_retries.py"
REFUNDS_TESTS = "money_movement/refunds_and_disputes/test_refunds.py"
RATE_LIMITS_TESTS = "providers/test_rate_limits.py"
UNKNOWN_OUTCOMES_TESTS = "money_movement/refunds_and_disputes/test_unknown_outcomes.py"
REFUND_LIMIT_TEST = (
    "money_movement/refunds_and_disputes/test_refund_limit.py"
    "::test_amount_already_returned_or_reallocated_is_not_refundable"
)
REFUND_RACE_TEST = "money_movement/test_races.py::test_concurrent_refunds_cannot_exceed_the_payment"


def omit_from_refund_limit(column, test_parameter):
    edit = Replace(AMOUNTS, f"payment.{column}_minor", "0")
    if column in ("refunding", "credited"):  # these columns also appear in an increment
        edit = Replace(AMOUNTS, f"payment.{column}_minor + payment.", "payment.")
    return Mutation(
        f"{column}_money_is_not_refundable", f"{REFUND_LIMIT_TEST}[{test_parameter}]", edit
    )


MUTATIONS = [
    drop_constraint("refunds", "known_refund_status", get_violation_test("unknown_refund_status")),
    drop_constraint("refunds", "one_refund_per_key", get_violation_test("same_refund_key")),
    drop_constraint(
        "refunds", "one_refund_per_reference", get_violation_test("same_refund_at_the_provider")
    ),
    drop_constraint(
        "refunds", "wallet_part_returns_to_the_wallet", get_violation_test("wallet_part_paid_out")
    ),
    drop_constraint("disputes", "one_dispute_per_reference", get_violation_test("same_dispute")),
    Mutation("refunds_are_serialized", REFUND_RACE_TEST, SHARED_LOCKS),
    Mutation(
        "refund_is_within_the_refundable_amount",
        f"{REFUNDS_TESTS}::test_invalid_amount_reports_the_refundable_amount_and_reserves_nothing",
        disable_condition(AMOUNTS, "requested_minor and requested_minor > refundable_minor"),
    ),
    omit_from_refund_limit("refunded", "refund"),
    omit_from_refund_limit("refunding", "open_refund"),
    omit_from_refund_limit("disputed", "dispute"),
    omit_from_refund_limit("credited", "credit_wallet"),
    omit_from_refund_limit("written_off", "write_off"),
    Mutation(
        "spent_topup_is_not_refunded",
        f"{REFUNDS_TESTS}::test_promotional_credit_does_not_make_a_spent_topup_refundable",
        disable_condition(CREATION, "unspent_minor < refund.amount_minor"),
    ),
    Mutation(
        "refund_updates_its_order",
        f"{REFUNDS_TESTS}::test_partial_refunds_accumulate_and_update_the_order_state",
        Replace(
            "processor/money_movement/refunds/payment_reversal.py",
            "    sync_order(uow, payment)\n",
        ),
    ),
    Mutation(
        "unapplied_refund_leaves_the_order",
        f"{REFUNDS_TESTS}::test_refunding_unapplied_money_does_not_change_the_order",
        disable_condition(
            "processor/money_movement/refunds/order_totals.py", "order.payment_id != payment.id"
        ),
    ),
    Mutation(
        "expired_key_is_not_sent_again",
        f"{UNKNOWN_OUTCOMES_TESTS}::test_refund_is_never_resent_after_its_idempotency_key_expires",
        Replace(REFUND_QUEUE, "send_call if can_resend else None", "send_call"),
    ),
    Mutation(
        "throttled_refund_is_validated_again",
        f"{RATE_LIMITS_TESTS}::test_refundable_amount_is_checked_again_after_a_429",
        Replace(REFUND_QUEUE, "uow.update(refund, first_sent_at=None, provider_key=None)", "pass"),
    ),
    Mutation(
        "later_429_keeps_a_refund_sent",
        f"{RATE_LIMITS_TESTS}::test_429_after_an_unknown_outcome_does_not_make_a_refund_unsent",
        disable_condition(REFUND_QUEUE, "lookup_call"),
    ),
    Mutation(
        "later_429_keeps_a_charge_sent",
        f"{RATE_LIMITS_TESTS}::test_charge_counts_as_sent_only_if_an_attempt_may_have_been_executed",
        Replace("processor/money_movement/payments/charges.py", " and not lookup_call:", ":"),
    ),
    Mutation(
        "later_decline_releases_nothing",
        f"{UNKNOWN_OUTCOMES_TESTS}::test_rejection_after_an_unknown_outcome_releases_nothing",
        Replace(
            "processor/providers/idempotency.py",
            "raise UnknownOutcomeError(str(error)) from None",
            "raise",
        ),
    ),
    Mutation(
        "result_is_recorded_under_its_lease",
        f"{UNKNOWN_OUTCOMES_TESTS}::test_worker_with_an_expired_lease_records_nothing",
        Replace(
            "processor/infrastructure/queues/attempts.py", " and job.lease == leased_job.job.lease"
        ),
    ),
    Mutation(
        "unmatched_refund_waits",
        f"{UNKNOWN_OUTCOMES_TESTS}::test_unmatched_refund_is_deferred_while_a_local_refund_has_no_provider_id",
        disable_condition(
            MATCHING,
            "any(refund.is_open and refund.first_sent_at for refund in unreferenced_refunds)",
        ),
    ),
    Mutation(
        "providers_failure_is_final",
        "money_movement/refunds_and_disputes/test_event_ordering.py::test_any_order_of_a_payments_events_ends_in_the_same_balances",
        disable_condition(MATCHING, 'refund.confirmed and refund.status == "failed"'),
    ),
    Mutation(
        "sent_refund_is_not_cancelled",
        f"{CANCELLATION_TESTS}::test_cancellation_waits_for_an_uncommitted_send_and_is_rejected",
        disable_condition(CANCELLATION, "refund.first_sent_at or refund.provider_reference"),
    ),
    Mutation(
        "restored_refund_is_not_cancelled",
        f"{CANCELLATION_TESTS}::test_refund_that_a_restore_made_unsent_cannot_be_cancelled",
        disable_condition(CANCELLATION, "restore.is_holding(adapter.name)"),
    ),
    Mutation(
        "failed_refund_is_retried_once",
        f"{RETRIES_TESTS}::test_a_chain_of_failed_refunds_is_retried_once",
        Replace(
            "processor/money_movement/refunds/retries.py",
            ":= find_replacement_id(uow, refund)",
            ":= None",
        ),
    ),
    Mutation(
        "operators_retry_answers_a_request",
        f"{RETRIES_TESTS}::test_a_service_that_repeats_an_operators_retry_gets_that_refund[refund]",
        Replace(CREATION, '"replaces" not in fields', "False"),
    ),
    Mutation(
        "paid_attempt_replaces_a_deferred_reference",
        "money_movement/refunds_and_disputes/test_insufficient_balance.py::test_deferred_refund_that_a_restore_lost_is_paid_once",
        disable_condition(
            MATCHING,
            "refund.is_open and get_id_identity(refund.id) == get_id_identity(reported_id)",
        ),
    ),
    Mutation(
        "deferred_attempt_is_ignored",
        "money_movement/refunds_and_disputes/test_insufficient_balance.py::test_repeated_failure_of_an_earlier_attempt_causes_no_second_payout",
        Replace(MATCHING, "refund.deferred_references or ()", "()"),
    ),
]
