"""Refund batches."""

from proof.mutations.mutation import Mutation, Replace

PACKAGE = "processor/money_movement/refund_batches"
TESTS = "money_movement/refunds_and_disputes/test_refund_batches.py"
DRY_RUN_TEST = f"{TESTS}::test_batch_refunds_what_its_dry_run_shows"
CANCELLATION_TEST = f"{TESTS}::test_nothing_is_sent_after_a_cancellation"

MUTATIONS = [
    Mutation(
        "batch_skips_duplicate_items",
        DRY_RUN_TEST,
        Replace(f"{PACKAGE}/submission.py", "number) != number:", "number) is None:"),
    ),
    Mutation(
        "batch_skips_amount_above_paid",
        DRY_RUN_TEST,
        Replace(f"{PACKAGE}/items.py", "if expected_minor > max(", "if 0 > max("),
    ),
    Mutation(
        "batch_key_has_one_body",
        f"{TESTS}::test_repeated_key_returns_the_same_batch",
        Replace(f"{PACKAGE}/routes.py", "batch.body_hash != body_hash", "False"),
    ),
    Mutation(
        "batch_refund_identity_survives_a_restore",
        f"{TESTS}::test_batch_that_a_restore_lost_pays_once",
        Replace(f"{PACKAGE}/items.py", "batch:{batch.id}", "batch:{batch.created_at}"),
    ),
    Mutation(
        "cancelled_batch_creates_no_refund",
        CANCELLATION_TEST,
        Replace(f"{PACKAGE}/batch_queue.py", 'batch.status == "running" and ', ""),
    ),
    Mutation(
        "cancelled_batch_sends_no_refund",
        CANCELLATION_TEST,
        Replace(f"{PACKAGE}/routes.py", " + _CANCELLATION_POSTPONEMENT", ""),
    ),
]
