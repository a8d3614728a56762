"""Webhook intake and payment classification."""

from proof.mutations.mutation import (
    Mutation,
    Replace,
    disable_condition,
    drop_append_only_trigger,
    drop_constraint,
    drop_trigger,
    get_violation_test,
)

PAYMENTS = "payment_intents"
WEBHOOKS = "provider_webhook_events"
SETTLEMENT = "processor/money_movement/payments/settlement.py"
STRIPE, STANDARD = (
    f"processor/providers/adapters/{provider_type}.py" for provider_type in ("stripe", "standard")
)
CLASSIFICATION_TESTS = "money_movement/payments/test_classification.py"
EXACTLY_ONCE_TESTS = "money_movement/payments/test_exactly_once.py"
INGRESS_TESTS = "web/test_ingress.py"
PROVIDER_TYPES_TESTS = "providers/test_provider_types.py"
CONFORMANCE_TESTS = "providers/test_conformance.py"
FEE_ORDER_TEST = "providers/test_fees.py::test_latest_fee_is_posted_in_any_order_of_arrival"
FORGED_WEBHOOK_TEST = f"{INGRESS_TESTS}::test_unauthenticated_delivery_is_rejected_and_not_stored"
WRONG_AMOUNT_TEST = (
    f"{CLASSIFICATION_TESTS}::test_wrong_amount_is_posted_as_unapplied_and_grants_nothing"
)
LATE_PAYMENT_TEST = (
    f"{CLASSIFICATION_TESTS}::test_late_payment_settles_only_with_sufficient_wallet_funds"
)


def disable_payment_class(name, condition, test_id):
    return Mutation(
        f"class_{name}",
        test_id,
        disable_condition("processor/money_movement/payments/classification.py", condition),
    )


def disable_signature_check(provider_type):
    return Mutation(
        f"{provider_type}_signature",
        f"{CONFORMANCE_TESTS}::test_tampered_webhook_is_neither_stored_nor_posted[{provider_type}]",
        Replace(
            f"processor/providers/adapters/{provider_type}.py",
            "not has_matching_signature(",
            "False and (",
        ),
    )


MUTATIONS = [
    Mutation(
        "additional_capture_opens_a_case",
        "providers/test_adyen.py::test_adyen_additional_capture_opens_one_case",
        disable_condition(SETTLEMENT, "update.is_separate_capture"),
    ),
    *map(disable_signature_check, ("adyen", "cryptopay", "tbank", "telegram_stars")),
    Mutation(
        "stripe_signature",
        FORGED_WEBHOOK_TEST,
        Replace(STRIPE, "not has_matching_signature(", "False and ("),
    ),
    Mutation(
        "signature_is_recent",
        FORGED_WEBHOOK_TEST,
        Replace("processor/providers/adapter.py", "> SIGNATURE_TOLERANCE_SECONDS", "< 0"),
    ),
    Mutation(
        "standard_signature",
        f"{PROVIDER_TYPES_TESTS}::test_a_gateway_that_signs_with_the_standardwebhooks_package_settles",
        Replace(STANDARD, "not signatures.has_matching_signature(", "False and ("),
    ),
    Mutation(
        "other_mode_posts_nothing",
        f"{INGRESS_TESTS}::test_test_mode_event_posts_nothing_in_live_mode",
        disable_condition(STRIPE, 'event.livemode != (self.mode == "live")'),
    ),
    Mutation(
        "other_account_posts_nothing",
        f"{INGRESS_TESTS}::test_connected_account_event_posts_nothing",
        disable_condition(STRIPE, "event.account"),
    ),
    Mutation(
        "other_provider_posts_nothing",
        f"{EXACTLY_ONCE_TESTS}::test_webhook_cannot_settle_a_payment_of_another_provider",
        Replace(SETTLEMENT, " if payment.provider == provider else None"),
    ),
    Mutation(
        "sandbox_only_in_test_mode",
        f"{PROVIDER_TYPES_TESTS}::test_there_is_no_sandbox_in_a_live_installation",
        Replace("processor/providers/adapters/sandbox.py", "test_only = True", "test_only = False"),
    ),
    drop_trigger(
        "installation", "mode_is_for_good", get_violation_test("test_mode_changed_to_live")
    ),
    Mutation(
        "response_follows_the_commit",
        f"{INGRESS_TESTS}::test_webhook_response_is_sent_after_commit",
        Replace(
            "processor/money_movement/inbox/intake.py",
            "await self._store_record(",
            "self._store_record(",
        ),
    ),
    drop_constraint(
        WEBHOOKS,
        "one_row_per_event",
        get_violation_test("same_webhook"),
        Replace("sql/queries/inbox.sql", "ON CONFLICT (provider_event_id, provider) DO NOTHING"),
    ),
    drop_trigger(WEBHOOKS, "only_the_status_changes", get_violation_test("webhook_rewritten")),
    drop_constraint(PAYMENTS, "known_payment_status", get_violation_test("unknown_payment_status")),
    drop_constraint(
        PAYMENTS, "succeeded_means_received", get_violation_test("succeeded_without_money")
    ),
    drop_constraint(PAYMENTS, "one_payment_per_key", get_violation_test("same_payment_key")),
    drop_constraint(
        PAYMENTS, "one_payment_per_reference", get_violation_test("same_provider_reference")
    ),
    drop_constraint(
        "payment_events", "known_payment_event", get_violation_test("unknown_payment_event")
    ),
    drop_constraint(
        "payment_events", "one_row_per_payment_event", get_violation_test("same_payment_event")
    ),
    drop_append_only_trigger("payment_events"),
    drop_trigger("payment_events", "parent_exists", get_violation_test("event_of_no_payment")),
    drop_trigger("payment_intents", "rows_stay", get_violation_test("payment_renamed")),
    drop_constraint(
        "manual_decisions", "one_decision_per_payment", get_violation_test("second_manual_decision")
    ),
    drop_append_only_trigger("manual_decisions"),
    Mutation(
        "second_manual_decision_is_rejected",
        f"{PROVIDER_TYPES_TESTS}::test_rejected_transfer_posts_nothing_and_cannot_be_approved",
        Replace(
            "processor/money_movement/payments/manual.py",
            "existing_decision := uow.get(ManualDecision, payment.id)",
            "existing_decision := None",
        ),
    ),
    disable_payment_class(
        "duplicate",
        "inputs.is_already_posted",
        f"{EXACTLY_ONCE_TESTS}::test_session_intent_and_charge_in_any_order_credit_once[True]",
    ),
    disable_payment_class(
        "mismatch",
        "not inputs.has_same_currency",
        f"{CLASSIFICATION_TESTS}::test_another_currency_is_unapplied_in_that_currency[topup]",
    ),
    disable_payment_class(
        "double_payment",
        "inputs.is_order_paid",
        f"{CLASSIFICATION_TESTS}::test_a_second_charge_on_one_checkout_is_its_own_unapplied_payment[True-goods]",
    ),
    disable_payment_class(
        "underpayment", "inputs.received_minor < inputs.external_minor", WRONG_AMOUNT_TEST
    ),
    disable_payment_class(
        "overpayment", "inputs.received_minor > inputs.external_minor", WRONG_AMOUNT_TEST
    ),
    disable_payment_class(
        "wallet_unavailable", "not inputs.has_sufficient_wallet_funds", LATE_PAYMENT_TEST
    ),
    disable_payment_class(
        "unfulfillable",
        "not inputs.can_be_fulfilled",
        f"{CLASSIFICATION_TESTS}::test_money_for_a_cancelled_order_is_unfulfillable[goods-unapplied]",
    ),
    disable_payment_class("late", "not inputs.is_within_window", LATE_PAYMENT_TEST),
    Mutation(
        "duplicate_with_another_amount_opens_a_case",
        f"{CLASSIFICATION_TESTS}::test_duplicate_with_a_different_amount_posts_nothing_and_opens_a_case",
        Replace(SETTLEMENT, "_check_duplicate_amount(uow, payment, update)", "pass"),
    ),
    Mutation(
        "second_charge_is_its_own_payment",
        f"{CLASSIFICATION_TESTS}::test_a_second_charge_on_one_checkout_is_its_own_unapplied_payment[False-topup]",
        disable_condition(SETTLEMENT, "payment.provider_reference not in (None, update.reference)"),
    ),
    Mutation(
        "outdated_payment_fee_is_ignored",
        f"{FEE_ORDER_TEST}[payment]",
        disable_condition(
            "processor/money_movement/payments/fees.py",
            "(reported_at, origin.received_at) < old_version",
        ),
    ),
    Mutation(
        "outdated_dispute_fee_is_ignored",
        f"{FEE_ORDER_TEST}[dispute]",
        disable_condition("processor/money_movement/disputes/merge.py", "new_time < old_time"),
    ),
    Mutation(
        "unreadable_amount_is_not_treated_as_absent",
        "providers/test_unreadable_values.py::test_unreadable_id_or_amount_is_never_posted"
        "[nan-amount_received]",
        Replace("processor/providers/decoding.py", "_literal: _SUBSTITUTE", "_literal: None"),
    ),
    Mutation(
        "status_only_moves_forward",
        f"{EXACTLY_ONCE_TESTS}::test_an_older_decline_or_pending_does_not_undo_a_success",
        Replace(
            SETTLEMENT,
            "_STATUS_ORDER.index(update.status) >",
            "_STATUS_ORDER.index(update.status) !=",
        ),
    ),
    Mutation(
        "adoption_resumes_an_unmatched_webhook",
        f"{EXACTLY_ONCE_TESTS}::test_unmatched_payment_is_not_posted_until_it_is_adopted",
        Replace("processor/wiring.py", "(resume_signalled_jobs, ", "("),
    ),
    Mutation(
        "row_is_read_under_its_customers_lock",
        f"{EXACTLY_ONCE_TESTS}::test_payment_concurrent_with_order_expiry_is_posted_once",
        Replace(
            "processor/infrastructure/db/rows.py",
            "return get_customer_lock_name(self.customer_id)",
            "return None",
        ),
    ),
    drop_constraint(
        PAYMENTS, "kept_within_received", get_violation_test("written_off_over_received")
    ),
    drop_constraint("cases", "one_case_per_subject", get_violation_test("same_case")),
    drop_constraint(
        "cases", "resolved_case_holds_no_money", get_violation_test("case_resolved_with_a_balance")
    ),
]
