"""Restores and failovers."""

from proof.mutations.mutation import Mutation, Replace, disable_condition

CHARGES = "processor/money_movement/payments/charges.py"
REFUND_QUEUE = "processor/money_movement/refunds/refund_queue.py"
TESTS = "operations/test_restore.py"
RENEWAL_TEST = f"{TESTS}::test_lost_renewal_is_adopted_and_not_charged_again"
BULK_REPLAY = "processor/money_movement/case_resolution/bulk_replay.py"
BULK_REPLAY_TEST = (
    "money_movement/cases/test_bulk_replay.py"
    "::test_replay_does_not_resend_a_refund_that_a_restore_lost"
)

MUTATIONS = [
    Mutation(
        "restore_holds_refunds",
        f"{TESTS}::test_hold_lasts_until_the_provider_responds",
        Replace(REFUND_QUEUE, "restore.is_holding(job.dependency)", "False"),
    ),
    Mutation(
        "restore_holds_charges",
        RENEWAL_TEST,
        Replace(CHARGES, "for restore in list_recent_restores(uow):", "for restore in ():"),
    ),
    Mutation(
        "lost_charge_is_adopted",
        RENEWAL_TEST,
        disable_condition(CHARGES, 'lost_payment.status != "failed"'),
    ),
    Mutation(
        "refund_is_looked_up_after_a_restore",
        f"{TESTS}::test_refund_in_the_backup_is_looked_up_before_its_first_send",
        Replace(REFUND_QUEUE, "update or await send_call(http)", "await send_call(http)"),
    ),
    Mutation(
        "provider_key_survives_a_restore",
        f"{TESTS}::test_refund_has_the_same_provider_key_after_an_undetected_restore",
        Replace(REFUND_QUEUE, "build_provider_key(uow, refund.id, *identity_parts)", "refund.id"),
    ),
    Mutation(
        "unverifiable_refund_is_not_sent",
        f"{TESTS}::test_refund_that_cannot_be_looked_up_becomes_a_case",
        Replace(REFUND_QUEUE, "check_lost_intervals(uow, adapter, refund, restores)", "None"),
    ),
    Mutation(
        "lost_payment_keeps_its_webhooks",
        f"{TESTS}::test_lost_payment_is_unapplied_under_a_case_until_an_order_adopts_it",
        Replace("sql/queries/maintenance.sql", "AND NOT l.released", "AND false"),
    ),
    Mutation(
        "recovered_retry_answers_a_repeated_request",
        "money_movement/refunds_and_disputes/test_retries.py"
        "::test_an_operators_retry_that_a_restore_lost_is_not_repeated",
        disable_condition(
            "processor/money_movement/refunds/replacements.py",
            "identity == get_id_identity(refund.id)",
        ),
    ),
    Mutation(
        "payment_on_a_shared_account_is_not_posted",
        f"{TESTS}::test_payments_of_other_systems_are_no_evidence_of_a_restore",
        Replace(
            "processor/money_movement/inbox/lost_payments.py",
            " and _is_account_shared(uow, provider):",
            " and False:",
        ),
    ),
    Mutation(
        "bulk_replay_skips_a_refund_that_may_be_paid",
        BULK_REPLAY_TEST,
        Replace(BULK_REPLAY, "reason != MAY_BE_PAID.reason", "True"),
    ),
    Mutation(
        "bulk_replay_keeps_the_restore_checks",
        BULK_REPLAY_TEST,
        Replace(BULK_REPLAY, "case, BULK_REPLAY_RESOLUTION,", 'case, "retry",'),
    ),
]
