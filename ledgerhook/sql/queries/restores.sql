-- name: lock_marker
SELECT FROM database_marker FOR UPDATE

-- name: update_marker
WITH inserted_restore AS (
    INSERT INTO restores (id, lost_since, detected_at, confirmed)
    SELECT $1, seen_at, now(), is_copy FROM database_changes WHERE may_be_restored
    RETURNING lost_since, confirmed
)
UPDATE database_marker marker
SET object_ids = changes.object_ids, server_started_at = changes.server_started_at,
    seen_at = greatest(marker.seen_at, now())
FROM database_changes changes LEFT JOIN inserted_restore ON true
RETURNING marker.object_ids || ':' || (SELECT extract(epoch FROM min(applied_at)) FROM schema_migrations)
              AS database_id,
          marker.seen_at, inserted_restore.lost_since, inserted_restore.confirmed

-- name: confirm_restores
-- No stored heartbeat is inside the interval of a restore, so a committed one in $2 was lost.
INSERT INTO restores (id, lost_since, detected_at, confirmed)
SELECT $1, min(lost_since), max(detected_at), true
FROM restores, unnest($2::timestamptz[]) seen_at
WHERE detected_at > seen_at AND lost_since < seen_at
HAVING NOT bool_or(confirmed)
RETURNING lost_since

-- name: mark_provider_recovered
UPDATE restores SET recovered_providers = recovered_providers || to_jsonb($2::text)
WHERE id = ANY($1::text[])

-- name: finish_restores
UPDATE restores SET finished_at = now() WHERE id = ANY($1::text[])

-- name: list_unprocessed_webhooks
SELECT subject_id FROM jobs
WHERE queue = 'webhooks' AND lane = $1 AND due_at IS NOT NULL AND waits_for IS NULL

-- name: enqueue_confirmations
INSERT INTO jobs (id, queue, lane, subject_id, due_at)
SELECT 'confirmations:' || id, 'confirmations', provider, id, $3 FROM payment_intents
WHERE provider = $1 AND id >= $2 AND status <> 'cancelled'
  AND (status <> 'succeeded' OR refunded_minor < received_minor)
ORDER BY id
ON CONFLICT DO NOTHING

-- name: list_unreviewed_payouts
SELECT subject_id FROM cases
WHERE status = 'open' AND type = 'manual_refund' AND subject_id < 'ref_' || $1
  AND NOT evidence ? 'restored'
UNION ALL
SELECT id FROM withdrawals w
WHERE status = 'requested' AND id < 'wdr_' || $1
  AND NOT EXISTS (SELECT FROM cases WHERE subject_id = w.id AND type = 'restore_review')

-- name: list_lost_identities
SELECT identity FROM lost_payments WHERE status = 'succeeded' AND NOT released

-- name: list_unpaid_orders
SELECT id, customer_id, idempotency_key, operation, terms ->> 'entitlement_id' FROM orders
WHERE state IN ('draft', 'pending')
UNION ALL
SELECT id, customer_id, idempotency_key, operation, terms ->> 'entitlement_id' FROM orders
WHERE state = 'expired' AND expires_at >= $1
