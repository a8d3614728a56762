-- name: list_maintenance_runs
SELECT step, finished_at, handled, error FROM upkeep_runs ORDER BY step

-- name: list_expired_unmatched_webhooks
-- Those that wait for `provider:reference`, unless that is a lost payment. Ids sort by
-- time, so $2 bounds the scan and `retain_until` needs no index.
SELECT w.id FROM provider_webhook_events w JOIN jobs ON jobs.id = 'webhooks:' || w.id
WHERE w.id < $2 AND retain_until <= $1 AND waits_for LIKE '%:%'
  AND NOT EXISTS (SELECT FROM lost_payments l WHERE l.id = waits_for AND NOT l.released)

-- name: purge_webhooks
-- Keeps a webhook that has a job: it is dead-lettered, unprocessed or waiting.
WITH deleted_rows AS (
    DELETE FROM provider_webhook_events
    WHERE id = ANY(ARRAY(
        SELECT id FROM provider_webhook_events w
        WHERE id < $2 AND retain_until <= $1
          AND NOT EXISTS (SELECT FROM jobs WHERE id = 'webhooks:' || w.id)
        LIMIT 2000))
    RETURNING 1
)
SELECT count(*) FROM deleted_rows

-- name: purge_stored_responses
-- Keeps each key, so that a repeated request is rejected at any age.
WITH cleared_rows AS (
    UPDATE api_answers SET body_hash = '', answer = NULL, retain_until = NULL
    WHERE id = ANY(ARRAY(SELECT id FROM api_answers WHERE retain_until <= $1 LIMIT 2000))
    RETURNING 1
)
SELECT count(*) FROM cleared_rows

-- name: purge_trace_contexts
WITH deleted_rows AS (
    DELETE FROM trace_contexts WHERE id = ANY(ARRAY(
        SELECT id FROM trace_contexts WHERE retain_until <= $1 LIMIT 2000 FOR UPDATE SKIP LOCKED))
    RETURNING 1
)
SELECT count(*) FROM deleted_rows
