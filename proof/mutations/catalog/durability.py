"""Guards of durable commits, leases and recovery."""

from proof.mutations.mutation import Mutation, Replace, disable_condition

DURABILITY_TESTS = "infrastructure/db/test_durability.py"
REPLICATION_TEST = f"{DURABILITY_TESTS}::test_unreplicated_row_causes_no_2xx_and_no_provider_call"
LEASE_TEST = (
    "infrastructure/queues/test_leases.py"
    "::test_refund_is_sent_only_under_a_lease_that_never_expired[renewed_after_expiry]"
)
CLAIM_TEST = "workers/test_actors.py::test_only_a_claim_that_finds_jobs_commits_durably"
MIGRATION = "sql/migrations/017_durable_commits.sql"

MUTATIONS = [
    Mutation(
        "commit_is_synchronous",
        f"{DURABILITY_TESTS}::test_synchronous_commit_is_raised_to_on_and_never_lowered",
        Replace(MIGRATION, "ELSE 'on'", "ELSE 'off'"),
    ),
    Mutation(
        "duplicate_waits_for_replication",
        REPLICATION_TEST,
        Replace(MIGRATION, "setval('commit_barrier', 1),"),
    ),
    Mutation(
        "get_waits_for_replication",
        f"{DURABILITY_TESTS}::test_get_shows_no_unreplicated_row_and_waits_only_with_a_standby",
        Replace("web/api.py", "if is_replication_required and", "if False and"),
    ),
    Mutation(
        "intake_waits_for_replication",
        REPLICATION_TEST,
        Replace(
            "sql/queries/inbox.sql",
            "WHERE (SELECT require_durable_commit())\n    ON CONFLICT",
            "ON CONFLICT",
        ),
    ),
    Mutation(
        "claim_waits_for_replication",
        CLAIM_TEST,
        Replace(
            "sql/queries/jobs.sql",
            "(SELECT require_durable_commit()) THEN oldest",
            "true THEN oldest",
        ),
    ),
    Mutation(
        "cancelled_replication_wait_fails",
        REPLICATION_TEST,
        disable_condition(
            "processor/infrastructure/db/database.py", '"SyncRepWaitForLSN" in source_functions'
        ),
    ),
    Mutation(
        "no_request_after_lease_expiry",
        LEASE_TEST,
        Replace("processor/infrastructure/queues/leases.py", "raise LeaseExpired", "pass"),
    ),
    Mutation(
        "lease_expiry_is_final",
        LEASE_TEST,
        Replace(
            "processor/infrastructure/queues/runner.py",
            "if now < (lease := calls[lease_id].lease).expires_at:",
            "if lease := calls[lease_id].lease:",
        ),
    ),
]
