"""Keys, secrets, contact data and retention."""

from proof.mutations.mutation import Mutation, Replace, disable_condition

ADMIN_API_TESTS = "infrastructure/api/test_admin_api.py"
MAINTENANCE_TASKS_TESTS = "operations/test_maintenance_tasks.py"
SECRECY_TEST = (
    "web/test_ingress.py::test_secrets_and_contact_data_are_never_stored_or_returned_in_plaintext"
)
REVOKED_KEY_TEST = (
    f"{ADMIN_API_TESTS}::test_revoked_key_is_rejected_immediately_and_its_actions_are_audited"
)
RETENTION_TEST = (
    f"{MAINTENANCE_TASKS_TESTS}::test_retention_purges_old_webhooks_except_dead_letters"
)
REQUEST = "processor/infrastructure/api/request.py"
ENCRYPTION = "processor/base/encryption.py"

MUTATIONS = [
    Mutation(
        "scope_is_checked",
        f"{ADMIN_API_TESTS}::test_key_is_limited_to_its_scope",
        disable_condition(REQUEST, "not caller.has_scope(route.scope)"),
    ),
    Mutation(
        "revoked_key_is_rejected",
        REVOKED_KEY_TEST,
        Replace(
            "processor/infrastructure/access/keys.py",
            '"secret_hash", where="revoked_at IS NULL"',
            '"secret_hash"',
        ),
    ),
    Mutation(
        "write_is_audited", REVOKED_KEY_TEST, Replace(REQUEST, "record_audit(uow,", "print(uow,")
    ),
    Mutation(
        "secrets_and_bodies_are_encrypted",
        SECRECY_TEST,
        Replace(ENCRYPTION, "cipher.encrypt(nonce, plaintext, row_key.encode())", "plaintext"),
        Replace(
            ENCRYPTION,
            "cipher.decrypt(nonce, encrypted_value[_HEADER_BYTES:], row_key.encode())",
            "encrypted_value[_HEADER_BYTES:]",
        ),
    ),
    Mutation(
        "stored_headers_are_filtered",
        SECRECY_TEST,
        Replace(
            "processor/money_movement/inbox/storage.py",
            '_sanitize_identifier(headers.get("Content-Type"))',
            "str(dict(headers))",
        ),
    ),
    Mutation(
        "error_text_is_not_recorded",
        f"{MAINTENANCE_TASKS_TESTS}::test_each_task_runs_once_per_interval_and_failure_is_isolated",
        Replace(
            "processor/base/logs.py", "    return type(error).__name__", "    return repr(error)"
        ),
    ),
    Mutation(
        "recent_webhook_is_kept",
        RETENTION_TEST,
        Replace("processor/money_movement/inbox/storage.py", "timedelta(days=30)", "timedelta()"),
    ),
    Mutation(
        "dead_lettered_webhook_is_kept",
        RETENTION_TEST,
        Replace(
            "sql/queries/maintenance.sql",
            "AND NOT EXISTS (SELECT FROM jobs WHERE",
            "AND NOT EXISTS (SELECT FROM jobs WHERE false AND",
        ),
    ),
    Mutation(
        "purged_payment_is_reported",
        "operations/test_maintenance_tasks.py::test_purged_unmatched_payments_are_listed_in_one_case",
        Replace(
            "processor/money_movement/inbox/expiry.py",
            "isinstance(update, PaymentReceived)",
            "False",
        ),
    ),
]
