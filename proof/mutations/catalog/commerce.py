"""Promotions, subscriptions, carts and recurring charges."""

from proof.mutations.mutation import (
    SHARED_LOCKS,
    Mutation,
    Replace,
    disable_condition,
    drop_append_only_trigger,
    drop_constraint,
    drop_index,
    drop_trigger,
    get_violation_test,
)

PROMOTIONS = "processor/commerce/promotions.py"
PRORATION = "processor/commerce/proration.py"
CARTS = "processor/commerce/carts.py"
RENEWAL_CYCLE = "processor/commerce/renewals/cycle.py"
AGREED_TERMS_TESTS = "commerce/test_agreed_terms.py"
TRADE_IN = "processor/commerce/entitlements/trade_in.py"
REVERSALS = "processor/commerce/entitlements/reversals.py"
FUNDED_TIME_TESTS = "commerce/test_funded_time.py"
RECURRING_SCHEMA = "sql/migrations/005_recurring.sql"
RACES_TESTS = "commerce/test_races.py"
PRICING_TESTS = "commerce/test_pricing.py"
SAVED_METHODS_TESTS = "money_movement/payments/test_saved_methods.py"
LAST_REDEMPTION_TEST = (
    f"{RACES_TESTS}::test_last_promotion_redemption_goes_to_one_order[run_across_connections]"
)
SUBSCRIPTION_LIMIT_TEST = (
    f"{RACES_TESTS}"
    "::test_concurrent_purchases_cannot_exceed_the_subscription_limit[run_across_connections]"
)
CART_RACE_TEST = (
    f"{RACES_TESTS}::test_three_concurrent_triggers_purchase_a_cart_once[run_across_connections]"
)
PRORATION_TEST = (
    f"{PRICING_TESTS}::test_a_prorated_charge_is_rounded_up_and_lies_between_one_and_the_price"
)
RECURRING_CHARGE_TEST = (
    f"{SAVED_METHODS_TESTS}::test_database_rejects_recurring_charges_without_check_or_consent"
)

MUTATIONS = [
    Mutation(
        "promotion_uses_are_counted",
        LAST_REDEMPTION_TEST,
        Replace(PROMOTIONS, "uow.get_sum(_REDEMPTION_COUNT, code) >= total_limit", "False"),
    ),
    Mutation(
        "promotion_uses_are_serialized",
        LAST_REDEMPTION_TEST,
        Replace(PROMOTIONS, "    _get_promotion_lock_name,\n)", "    None,\n)"),
    ),
    Mutation(
        "late_order_needs_its_promotion",
        f"{PRICING_TESTS}::test_expired_order_releases_its_promotion_redemption_to_another_order",
        disable_condition(PROMOTIONS, "order.promo_code"),
    ),
    Mutation(
        "subscription_changes_are_serialized",
        f"{RACES_TESTS}::test_a_code_redeemed_while_a_renewal_settles_counts_both_periods[run_across_connections]",
        SHARED_LOCKS,
    ),
    Mutation(
        "subscriptions_are_counted",
        SUBSCRIPTION_LIMIT_TEST,
        Replace(
            "processor/commerce/entitlements/limits.py", "len(occupied_slots) >= limit", "False"
        ),
    ),
    Mutation("purchases_are_serialized", SUBSCRIPTION_LIMIT_TEST, SHARED_LOCKS),
    drop_constraint("trials", "one_trial_per_customer", get_violation_test("second_trial")),
    Mutation(
        "trial_is_claimed_with_its_order",
        f"{RACES_TESTS}::test_only_one_of_two_concurrent_trials_succeeds[run_across_connections]",
        Replace("processor/commerce/trials.py", "uow.add(UsedTrial(", "print(UsedTrial("),
    ),
    drop_append_only_trigger("trials"),
    drop_append_only_trigger("entitlement_changes"),
    drop_trigger(
        "entitlements", "entitlements_are_kept", get_violation_test("entitlement_deleted")
    ),
    Mutation(
        "prorated_charge_is_never_free",
        PRORATION_TEST,
        Replace(
            PRORATION, "-(-price_minor * covered_seconds //", "(price_minor * covered_seconds //"
        ),
    ),
    Mutation(
        "prorated_charge_is_within_the_price",
        PRORATION_TEST,
        Replace(
            PRORATION, "min(period_seconds, unit_count * unit_seconds)", "unit_count * unit_seconds"
        ),
    ),
    Mutation(
        "trade_in_keeps_value_above_the_price",
        f"{FUNDED_TIME_TESTS}::test_a_year_keeps_its_value_through_changes_to_cheaper_plans",
        Replace(
            TRADE_IN,
            "convert_to_seconds(value_minor)",
            "convert_to_seconds(min(value_minor, price_minor))",
        ),
    ),
    Mutation(
        "late_trade_in_is_valued_again",
        f"{FUNDED_TIME_TESTS}::test_an_upgrade_is_shortened_by_the_time_used_before_its_payment[60]",
        Replace(TRADE_IN, "uow.now - order.created_at <= _VALUATION_LIFETIME", "True"),
    ),
    Mutation(
        "traded_in_time_follows_a_refund",
        f"{FUNDED_TIME_TESTS}::test_a_partial_refund_at_the_provider_revokes_traded_in_time",
        Replace(REVERSALS, "not any(share.is_traded_in for share in shares)", "True"),
    ),
    Mutation(
        "reinstated_payment_restores_time",
        f"{FUNDED_TIME_TESTS}::test_a_dispute_won_after_it_was_lost_restores_the_removed_time",
        disable_condition(REVERSALS, "restored_spans"),
    ),
    Mutation(
        "redeemed_gift_follows_its_payment",
        f"{FUNDED_TIME_TESTS}::test_a_gift_follows_its_payment_before_and_after_redemption",
        disable_condition("processor/commerce/codes/issuance.py", "code.redeemed_by"),
    ),
    Mutation(
        "loop_shares_its_load_rounds",
        "infrastructure/db/test_load_rounds.py::test_a_refund_cancels_any_number_of_unpaid_addon_orders",
        Replace(
            "processor/infrastructure/db/unit_of_work.py",
            "self.prefetch_inputs(lambda _uow, item: function(item), item)",
            "pass",
        ),
    ),
    drop_index("order_applies_once", get_violation_test("order_applied_twice")),
    Mutation(
        "unlimited_stays_unlimited",
        f"{PRICING_TESTS}::test_limits_are_summed_and_unlimited_stays_unlimited",
        Replace(
            "processor/commerce/entitlements/schedule.py",
            "None if base_limit is None or addon_limit is None else base_limit + addon_limit",
            "(base_limit or 0) + (addon_limit or 0)",
        ),
    ),
    drop_index("one_open_cart_per_customer", get_violation_test("second_open_cart")),
    drop_constraint(
        "carts",
        "purchased_cart_names_its_order",
        get_violation_test("cart_bought_without_an_order"),
    ),
    Mutation("cart_triggers_are_serialized", CART_RACE_TEST, SHARED_LOCKS),
    Mutation(
        "bought_cart_is_not_bought_again",
        CART_RACE_TEST,
        Replace(
            CARTS, 'close_draft(uow, cart, "purchased", order_id=order.id,', "uow.update(cart,"
        ),
    ),
    Mutation(
        "cart_is_not_bought_above_its_price",
        "commerce/test_purchases.py::test_cart_is_not_auto_purchased_above_the_last_quoted_price",
        Replace(CARTS, "cart, agreed_minor)", "cart, 10**15)"),
    ),
    Mutation(
        "cart_is_not_bought_on_worse_terms",
        f"{AGREED_TERMS_TESTS}::test_draft_is_not_bought_on_worse_terms",
        disable_condition("processor/commerce/order_drafts.py", "quote.terms"),
    ),
    Mutation(
        "renewal_is_not_charged_on_worse_terms",
        f"{AGREED_TERMS_TESTS}::test_renewal_is_not_charged_on_worse_terms",
        Replace(RENEWAL_CYCLE, "    require_consented_terms(uow, renewal, quote)\n"),
    ),
    Mutation(
        "stopped_renewal_is_not_resumed",
        "commerce/test_renewals.py::test_new_card_does_not_resume_a_renewal[stopped]",
        Replace(RENEWAL_CYCLE, "elif renewal.is_exhausted:", "elif False:"),
    ),
    *(
        Mutation(
            f"queued_charge_rejects_{cause}",
            "commerce/test_renewals.py"
            f"::test_queued_charge_is_not_sent_after_its_permission_ends[{cause}]",
            Replace(
                "processor/wiring.py",
                "(reject_suspended_payer, reject_unconsented_charge)",
                f"({remaining_listener})",
            ),
        )
        for cause, remaining_listener in (
            ("customer_suspended", "reject_unconsented_charge"),
            ("terms_changed", "reject_suspended_payer"),
        )
    ),
    Mutation(
        "suspension_is_read_under_the_lock",
        "commerce/test_order_checks.py::test_first_suspension_rejects_an_order_whose_batch_has_started",
        Replace(
            "processor/money_movement/orders/customer_status.py",
            "},\n    get_lock_name_for_customer_key,",
            "},\n    None,",
        ),
    ),
    drop_index(
        "one_open_checkout_session_per_customer", get_violation_test("second_open_checkout_session")
    ),
    drop_trigger("access_codes", "code_is_used_once", get_violation_test("code_unredeemed")),
    Mutation(
        "recurring_needs_a_passed_check",
        RECURRING_CHARGE_TEST,
        Replace(RECURRING_SCHEMA, "IF NOT EXISTS (SELECT FROM", "IF false AND EXISTS (SELECT FROM"),
    ),
    drop_constraint(
        "provider_checks",
        "failed_check_allows_nothing",
        get_violation_test("failed_check_allows_charges"),
    ),
    Mutation(
        "recurring_needs_consent",
        RECURRING_CHARGE_TEST,
        Replace(RECURRING_SCHEMA, "IS NOT TRUE", "AND false"),
    ),
    drop_trigger("saved_methods", "method_is_allowed", RECURRING_CHARGE_TEST),
    drop_trigger("payment_intents", "charge_is_allowed", RECURRING_CHARGE_TEST),
    drop_trigger(
        "renewals", "renewal_starts_with_consent", get_violation_test("renewal_without_consent")
    ),
    drop_trigger(
        "renewals",
        "renewal_resumes_with_consent",
        get_violation_test("renewal_by_unchecked_provider"),
    ),
    drop_append_only_trigger("consents"),
    drop_append_only_trigger("renewal_consents"),
]
