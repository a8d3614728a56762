-- name: upsert_heartbeat
INSERT INTO workers (id, host, pid, queues, version, current_work, started_at, seen_at, derives_keys)
VALUES ($1, $2, $3, $4, $5, $6::text::jsonb, $7, $7, true)
ON CONFLICT (id) DO UPDATE SET seen_at = excluded.seen_at, current_work = excluded.current_work

-- name: delete_heartbeat
DELETE FROM workers WHERE id = $1

-- name: list_live_workers
SELECT host, pid, queues, coalesce(version, '0.1.0') AS version, current_work, started_at, seen_at
FROM workers WHERE seen_at > $1 ORDER BY id

-- name: purge_workers
WITH deleted_rows AS (
    DELETE FROM workers WHERE seen_at < $1::timestamptz - interval '1 hour' RETURNING 1
)
SELECT count(*) FROM deleted_rows

-- name: list_verify_runs
SELECT scope, finished_at, broken FROM verify_runs ORDER BY finished_at DESC

-- name: get_last_full_verify_time
-- A new installation's first full verification is due one interval after its first migration.
SELECT coalesce((SELECT started_at FROM verify_runs WHERE scope = 'full'), min(applied_at))
FROM schema_migrations

-- name: list_failed_checks
SELECT subject_id FROM cases WHERE status = 'open' AND type = 'verify_failed' ORDER BY subject_id

-- name: list_providers
SELECT name, paused FROM providers ORDER BY name

-- name: count_open_cases
SELECT type, count(*) FROM cases WHERE status = 'open' GROUP BY type ORDER BY type

-- name: sum_unapplied_amounts
SELECT currency, sum(amount_minor) FROM cases
WHERE status = 'open' AND amount_minor > 0 GROUP BY currency ORDER BY currency

-- name: count_older_transactions
SELECT count(*) FROM pg_stat_activity
WHERE datname = current_database() AND backend_type = 'client backend' AND xact_start < $1

-- name: count_renewals_by_cause
-- The cause is null for a renewal whose last attempt did not fail.
SELECT cause, count(*) FROM renewals WHERE enabled OR resumable_until > $1
GROUP BY cause ORDER BY cause

-- name: count_blocked_carts
SELECT blocked_by, count(*) FROM carts WHERE status = 'open' AND blocked_by IS NOT NULL
GROUP BY blocked_by ORDER BY blocked_by
