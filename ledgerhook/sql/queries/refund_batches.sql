-- name: list_queued_items
SELECT id, number, target_field, target, requested_minor, state, order_id, payment_id, currency,
       amount_minor, wallet_minor, cause, detail, refund_id
FROM refund_batch_items
WHERE id > $1::text AND id < $2::text AND state = 'queued'
ORDER BY id
LIMIT $3

-- name: cancel_queued_items
UPDATE refund_batch_items SET state = 'cancelled', wallet_minor = 0
WHERE id > $1::text AND id < $2::text AND state = 'queued'

-- name: select_results
-- The `{results}` of the queries below. Only the refunds that have not succeeded are joined: they
-- have an index of their own, so the cost does not grow with the history of refunds.
SELECT items.*, refunds.failure_reason,
       refunds.status = 'pending' AND refunds.first_sent_at IS NULL AS is_unsent,
       CASE items.state WHEN 'queued' THEN 'pending'
                        WHEN 'created' THEN coalesce(refunds.status, 'succeeded')
                        ELSE items.state END AS status
FROM (
    SELECT items.*, CASE WHEN replaced.id IS NULL THEN items.refund_id ELSE (
        WITH RECURSIVE retries(id, depth) AS (
            SELECT replaced.replaced_by, 1
            UNION ALL
            SELECT (SELECT replaced_by FROM refunds WHERE id = retries.id), depth + 1
            FROM retries WHERE id IS NOT NULL)
        SELECT id FROM retries WHERE id IS NOT NULL ORDER BY depth DESC LIMIT 1
    ) END AS latest_refund_id
    FROM refund_batch_items items
    LEFT JOIN refunds replaced ON replaced.id = items.refund_id
        AND replaced.status = 'failed' AND replaced.replaced_by IS NOT NULL
    WHERE items.id > $1::text AND items.id < $2::text
) items
LEFT JOIN refunds ON refunds.id = items.latest_refund_id AND refunds.status <> 'succeeded'

-- name: sum_results
SELECT status, currency, count(*), sum(amount_minor), sum(wallet_minor)
FROM ({results}) results
GROUP BY status, currency

-- name: list_results
SELECT id, number, target_field, target, requested_minor, state, order_id, payment_id, currency,
       amount_minor, wallet_minor, cause, detail, latest_refund_id, status, failure_reason
FROM ({results}) results
WHERE $3::text IS NULL OR status = $3
ORDER BY id
LIMIT $4

-- name: list_unsent_refunds
SELECT latest_refund_id FROM ({results}) results WHERE is_unsent ORDER BY id

-- name: postpone_unsent_refunds
-- Each lookup is a subquery by primary key, because the planner's statistics predate the batch.
UPDATE jobs SET due_at = $3
WHERE id = ANY(ARRAY(
    SELECT (SELECT id FROM jobs
            WHERE id = 'refunds:' || refund_id AND lease IS NULL AND due_at IS NOT NULL
            FOR UPDATE SKIP LOCKED)
    FROM refund_batch_items
    WHERE id > $1::text AND id < $2::text
      AND (SELECT status = 'pending' AND first_sent_at IS NULL FROM refunds WHERE id = refund_id)))
