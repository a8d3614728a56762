-- name: start_polls
-- Scans payments in id order, so that one that is paid promptly never gets a job and no index on
-- `status` is needed. $2 is the first id that is too recent to poll.
WITH page AS (
    SELECT id, provider, status, created_at,
           off_session OR checkout_reference IS NOT NULL AS is_initiated
    FROM payment_intents
    WHERE id > coalesce((SELECT position FROM poll_cursors WHERE name = 'payments'), '') AND id < $2
    ORDER BY id
    LIMIT 5000
), inserted_jobs AS (
    INSERT INTO jobs (id, queue, lane, subject_id, due_at)
    SELECT 'polls:' || id, 'polls', provider, id,
           CASE WHEN is_initiated THEN $1 ELSE greatest($1, created_at + $3::interval) END
    FROM page WHERE status NOT IN ('succeeded', 'cancelled')
    ON CONFLICT DO NOTHING
), updated_cursor AS (
    INSERT INTO poll_cursors SELECT 'payments', max(id) FROM page HAVING count(*) > 0
    ON CONFLICT (name) DO UPDATE SET position = excluded.position
)
SELECT count(*) FROM page
