"""Orders, their states, and what commits with a settlement."""

from proof.mutations.mutation import (
    Mutation,
    Replace,
    disable_condition,
    drop_append_only_trigger,
    drop_constraint,
    drop_trigger,
    get_violation_test,
)

LIFECYCLE = "processor/money_movement/orders/lifecycle.py"
REQUEST = "processor/infrastructure/api/request.py"
ADMIN_API_TESTS = "infrastructure/api/test_admin_api.py"
EXACTLY_ONCE_TESTS = "money_movement/payments/test_exactly_once.py"
WALLET_PAYMENTS_TESTS = "money_movement/wallets/test_wallet_payments.py"
DEAD_LETTERS_TESTS = "infrastructure/queues/test_dead_letters.py"
SETTLEMENT_TEST = (
    "money_movement/payments/test_classification.py"
    "::test_settlement_commits_entries_state_fulfillment_event_and_notification"
)
IDEMPOTENCY_TEST = (
    f"{ADMIN_API_TESTS}::test_idempotency_key_replays_response_and_rejects_different_body"
)
MAINTENANCE_MODE_TEST = (
    "money_movement/fulfillment/test_fulfillment.py"
    "::test_maintenance_defers_fulfillment_without_consuming_attempts"
)

MUTATIONS = [
    drop_constraint("orders", "known_order_state", get_violation_test("unknown_order_state")),
    drop_constraint("orders", "known_operation", get_violation_test("unknown_operation")),
    drop_constraint("orders", "parts_add_up", get_violation_test("discount_over_subtotal")),
    drop_constraint("orders", "refunds_within_paid", get_violation_test("refunded_over_paid")),
    drop_trigger("orders", "order_moves_as_allowed", get_violation_test("paid_order_reopened")),
    drop_trigger(
        "orders", "order_starts_unpaid_or_paid", get_violation_test("order_inserted_as_refunded")
    ),
    Mutation(
        "cancelled_sale_stays_cancelled",
        "sql/test_constraints.py::test_order_state_changes_follow_the_transition_table",
        Replace("sql/migrations/003_orders.sql", "OR OLD.state = 'cancelled'", "OR false"),
    ),
    Mutation(
        "nothing_external_settles_at_once",
        f"{WALLET_PAYMENTS_TESTS}::test_order_without_an_external_amount_settles_at_creation",
        disable_condition(LIFECYCLE, "order.external_minor == 0"),
    ),
    Mutation(
        "expiry_skips_a_paid_order",
        f"{EXACTLY_ONCE_TESTS}::test_maintenance_does_not_expire_an_order_that_is_being_paid",
        Replace("processor/money_movement/orders/expiry.py", "order.is_open and "),
    ),
    drop_constraint("orders", "one_order_per_key", get_violation_test("same_order_key")),
    Mutation(
        "order_key_outlives_its_response",
        f"{ADMIN_API_TESTS}::test_order_idempotency_key_stays_reserved_after_response_is_purged",
        disable_condition(
            LIFECYCLE, "uow.find_rows(ORDER_BY_KEY, (request.customer_id, idempotency_key))"
        ),
    ),
    Mutation(
        "same_key_replays_the_response",
        IDEMPOTENCY_TEST,
        Replace(REQUEST, "if stored_response:", "if False:"),
    ),
    Mutation(
        "reused_key_is_rejected",
        IDEMPOTENCY_TEST,
        disable_condition(REQUEST, "stored_response.body_hash != body_hash"),
    ),
    drop_constraint(
        "fulfillments", "one_fulfillment_per_order", get_violation_test("second_fulfillment")
    ),
    drop_append_only_trigger("fulfillments"),
    drop_trigger("fulfillments", "parent_exists", get_violation_test("fulfillment_of_no_order")),
    drop_trigger("orders", "rows_stay", get_violation_test("order_deleted")),
    drop_append_only_trigger("fulfillment_outcomes"),
    Mutation(
        "settlement_writes_its_event",
        SETTLEMENT_TEST,
        Replace(LIFECYCLE, 'emit_order_event(uow, "order.paid", order)'),
    ),
    Mutation(
        "settlement_writes_its_notification",
        SETTLEMENT_TEST,
        Replace(LIFECYCLE, 'add_notification(uow, "settlement",', 'print("settlement",'),
    ),
    Mutation(
        "settlement_writes_its_fulfillment",
        SETTLEMENT_TEST,
        disable_condition(LIFECYCLE, "not operation.credits_wallet"),
    ),
    Mutation(
        "settlement_grants_what_was_bought",
        "commerce/test_races.py"
        "::test_a_code_redeemed_while_a_renewal_settles_counts_both_periods[run_across_connections]",
        Replace(LIFECYCLE, "operation.grant_purchase(uow, order)", "pass"),
    ),
    Mutation(
        "settlement_writes_its_reward",
        "commerce/test_codes_and_referrals.py"
        "::test_referrer_and_invitee_are_rewarded_once_for_the_first_provider_paid_order",
        Replace("processor/wiring.py", "        grant_referral_rewards,\n"),
    ),
    Mutation(
        "failed_command_is_rolled_back",
        f"{DEAD_LETTERS_TESTS}::test_command_that_raises_is_rolled_back_within_its_batch",
        Replace(
            "processor/infrastructure/db/database.py",
            "results[index] = error\n",
            "results[index] = error\n                continue\n",
        ),
    ),
    Mutation(
        "failing_batch_is_split",
        f"{DEAD_LETTERS_TESTS}::test_job_that_violates_constraint_is_isolated_dead_lettered_and_replayed",
        Replace("processor/infrastructure/db/batcher.py", "if len(items) == 1 or", "if True or"),
    ),
    Mutation(
        "maintenance_stops_new_orders",
        f"{ADMIN_API_TESTS}::test_maintenance_mode_rejects_new_orders_but_settles_received_payments",
        Replace(LIFECYCLE, "    require_ordering_enabled(uow, request.customer_id)\n"),
    ),
    Mutation(
        "maintenance_defers_pushed_fulfillment",
        MAINTENANCE_MODE_TEST,
        Replace(
            "processor/money_movement/fulfillment/dispatch.py",
            " or get_installation(uow).maintenance:",
            ":",
        ),
    ),
    Mutation(
        "maintenance_defers_pulled_fulfillment",
        MAINTENANCE_MODE_TEST,
        disable_condition(
            "processor/money_movement/fulfillment/routes.py", "get_installation(uow).maintenance"
        ),
        Replace("sql/queries/outbox.sql", " AND NOT (SELECT maintenance FROM installation)"),
    ),
]
