"""Deduplication, and what consumers receive through restores and retention."""

from proof.mutations.mutation import Mutation, Replace

RESTORE_TESTS = "infrastructure/outbox/test_restored_consumers.py"
RETENTION_TESTS = "infrastructure/outbox/test_retention.py"
SAME_IDS_TEST = f"{RESTORE_TESTS}::test_provider_events_that_are_applied_again_emit_the_same_ids"
LIFECYCLE = "processor/money_movement/orders/lifecycle.py"
OUTBOX_QUERIES = "sql/queries/outbox.sql"

MUTATIONS = [
    Mutation(
        "fulfillment_id_is_derived",
        SAME_IDS_TEST,
        Replace(LIFECYCLE, "uow.register_new_id(fulfillment_id)", 'uow.generate_id("ful")'),
    ),
    Mutation(
        "event_id_is_derived",
        SAME_IDS_TEST,
        Replace(
            "processor/infrastructure/outbox/events.py", "allocate_event_id(uow, type, row)", "None"
        ),
    ),
    Mutation(
        "another_purchase_has_another_id",
        f"{RESTORE_TESTS}::test_repeated_requests_emit_the_same_ids_and_other_requests_do_not",
        Replace(LIFECYCLE, "purchase, order.metadata)", "purchase)"),
    ),
    Mutation(
        "lost_cursor_is_rejected",
        f"{RESTORE_TESTS}"
        "::test_cursor_from_the_lost_interval_is_rejected_after_its_position_is_reused",
        Replace("processor/infrastructure/outbox/feed.py", "cursor != stored_cursor", "False"),
    ),
    Mutation(
        "idempotency_key_outlives_its_response",
        "infrastructure/api/test_admin_api.py"
        "::test_idempotency_key_never_executes_again_after_its_response_is_purged",
        Replace(
            "sql/queries/maintenance.sql",
            "UPDATE api_answers SET body_hash = '', answer = NULL, retain_until = NULL",
            "DELETE FROM api_answers",
        ),
    ),
    Mutation(
        "event_of_disabled_endpoint_is_kept",
        f"{RETENTION_TESTS}::test_disabled_endpoint_receives_events_older_than_retention",
        Replace(
            OUTBOX_QUERIES, "(position) FROM endpoints", "(position) FROM endpoints WHERE enabled"
        ),
    ),
    Mutation(
        "event_of_failed_delivery_is_kept",
        f"{RETENTION_TESTS}::test_failed_delivery_keeps_its_event_and_no_other",
        Replace(OUTBOX_QUERIES, "jobs j WHERE", "jobs j WHERE j.due_at IS NOT NULL AND"),
    ),
]
