-- name: insert_webhooks
-- A redelivery blocks on the first delivery's transaction, so its response also follows a commit.
WITH inserted_webhooks AS (
    INSERT INTO provider_webhook_events (
        provider_event_id, provider, id, type, content_type, user_agent, body,
        received_at, retain_until)
    SELECT *, $8::timestamptz, $9::timestamptz
    FROM unnest($1::text[], $2::text[], $3::text[], $4::text[], $5::text[], $6::text[], $7::bytea[])
    WHERE (SELECT require_durable_commit())
    ON CONFLICT (provider_event_id, provider) DO NOTHING
    RETURNING id, provider
)
INSERT INTO jobs (id, queue, lane, subject_id, due_at)
SELECT 'webhooks:' || id, 'webhooks', provider, id, $8 FROM inserted_webhooks
RETURNING subject_id, lane

-- name: enqueue_poll_triggers
-- At most one job per known payment, however many triggers arrive. A trigger during a call revokes
-- that call's lease, because the response may predate the trigger.
WITH matched_payments AS (
    SELECT p.id, poll_trigger.*
    FROM unnest($1::text[], $2::text[], $3::timestamptz[])
             poll_trigger(provider, reference, due_at),
         LATERAL (SELECT id FROM payment_intents
                  WHERE provider_reference = poll_trigger.reference
                    AND provider = poll_trigger.provider
                  OFFSET 0) p
    WHERE (SELECT require_durable_commit())
), inserted_jobs AS (
    INSERT INTO jobs (id, queue, lane, subject_id, due_at)
    SELECT 'confirmations:' || id, 'confirmations', provider, id, due_at
    FROM matched_payments ORDER BY id
    ON CONFLICT (id) DO UPDATE SET due_at = excluded.due_at, lease = NULL, attempts = 0
    WHERE jobs.lease IS NOT NULL OR jobs.due_at IS NULL OR jobs.due_at > excluded.due_at
)
SELECT provider, reference FROM matched_payments
