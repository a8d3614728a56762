-- name: request_fan_out
INSERT INTO jobs (id, queue, lane, subject_id, due_at)
SELECT $1::text, $2::text, $3::text, $4::text, $5
WHERE EXISTS (SELECT FROM endpoints) OR EXISTS (SELECT FROM notice_channels)
   OR EXISTS (SELECT FROM event_marks WHERE name = 'fulfillment')
RETURNING id

-- name: coalesce_fan_out_requests
-- One pass serves all requests that are due. Also returns whether each table has consumers.
WITH deleted_requests AS (
    DELETE FROM jobs WHERE id = ANY(ARRAY(
        SELECT id FROM jobs WHERE queue = 'fan_out' AND lane = 'all' AND due_at <= $1
        FOR UPDATE SKIP LOCKED))
)
SELECT EXISTS (SELECT FROM endpoints)
       OR EXISTS (SELECT FROM event_marks WHERE name = 'fulfillment') AS events,
       EXISTS (SELECT FROM notice_channels) AS notices

-- name: lock_fan_out
SELECT pg_advisory_xact_lock(hashtextextended('fan_out', 0))

-- name: queue_deliveries
-- $1 is the commit watermark, $2 the current time and $3 the page size. An endpoint that still has
-- a page of jobs due is skipped, so an unresponsive one has a bounded number of jobs.
WITH page AS MATERIALIZED (
    SELECT name, event_types, position,
           least($1::bigint, (SELECT min(id) FROM events WHERE id > position) + $3::bigint) AS end_id
    FROM endpoints
    WHERE enabled AND position < $1 AND NOT EXISTS (
        SELECT FROM jobs WHERE queue = 'deliveries' AND lane = name AND due_at <= $2 OFFSET $3)
), inserted_jobs AS (
    INSERT INTO jobs (id, queue, lane, subject_id, due_at)
    SELECT 'deliveries:' || subject, 'deliveries', name, subject, $2
    FROM page, LATERAL (
        SELECT name || '/' || event_id AS subject FROM published_events
        WHERE id > position AND id <= end_id
          AND event_types ?| ARRAY[type::text, split_part(type, '.', 1) || '.*', '*']
        ORDER BY id) matching_events
    ON CONFLICT DO NOTHING
    RETURNING lane
)
UPDATE endpoints SET position = end_id FROM page WHERE endpoints.name = page.name
RETURNING 'deliveries', page.name, page.name IN (SELECT lane FROM inserted_jobs)

-- name: queue_fulfillments
-- As `queue_deliveries`, for the fulfillment consumer of `order.paid` events.
WITH page AS MATERIALIZED (
    SELECT position,
           least($1::bigint, (SELECT min(id) FROM events WHERE id > position) + $3::bigint) AS end_id
    FROM event_marks
    WHERE name = 'fulfillment' AND position < $1 AND NOT EXISTS (
        SELECT FROM jobs WHERE queue = 'fulfillment' AND lane = 'all' AND due_at <= $2 OFFSET $3)
), inserted_jobs AS (
    INSERT INTO jobs (id, queue, lane, subject_id, due_at)
    SELECT 'fulfillment:' || f.order_id, 'fulfillment', 'all', f.order_id, $2
    FROM page, LATERAL (
        SELECT subject_id FROM events
        WHERE id > position AND id <= end_id AND type = 'order.paid' ORDER BY id) paid_events
    JOIN fulfillments f ON f.order_id = paid_events.subject_id
    ON CONFLICT DO NOTHING
    RETURNING 1
)
UPDATE event_marks SET position = end_id FROM page WHERE name = 'fulfillment'
RETURNING 'fulfillment', 'all', EXISTS (SELECT FROM inserted_jobs)

-- name: queue_old_fulfillments
-- Enqueues the unacknowledged among the $3 fulfillments after the order $1, and returns the last
-- order. Until an event has been purged, `queue_fulfillments` finds them all.
WITH page AS MATERIALIZED (
    SELECT id, order_id FROM fulfillments
    WHERE order_id > $1::text AND EXISTS (SELECT FROM event_marks WHERE name = 'purged')
    ORDER BY order_id LIMIT $3
), inserted_jobs AS (
    INSERT INTO jobs (id, queue, lane, subject_id, due_at)
    SELECT 'fulfillment:' || order_id, 'fulfillment', 'all', order_id, $2 FROM page
    WHERE NOT EXISTS (SELECT FROM fulfillment_outcomes WHERE fulfillment_id = page.id)
    ON CONFLICT DO NOTHING
)
SELECT max(order_id) FROM page

-- name: has_lagging_consumer
SELECT EXISTS (SELECT FROM endpoints WHERE enabled AND position < $1::bigint)
    OR EXISTS (SELECT FROM event_marks WHERE name = 'fulfillment' AND position < $1)

-- name: advance_notification_cursors
UPDATE notice_channels SET due_through = $1::bigint WHERE due_through < $1 RETURNING name

-- name: get_feed_bounds
-- Also returns the cursor of the position $1.
SELECT greatest((SELECT max(id) FROM events), purged, 0) AS newest, coalesce(purged, 0) AS purged,
       concat_ws('-', $1::bigint, to_hex((extract(epoch FROM coalesce(
           (SELECT created_at FROM events WHERE id = $1),
           CASE WHEN purged = $1 THEN purged_created_at END)) * 1000000)::bigint)) AS cursor
FROM (SELECT max(position) AS purged, max(created_at) AS purged_created_at
      FROM event_marks WHERE name = 'purged') purge_cursor

-- name: get_newest_notification_id
SELECT coalesce(max(id), 0) FROM notices

-- name: list_feed_events
SELECT type, subject_id, data, created_at, id, event_id
FROM published_events
WHERE id > $1::bigint AND id <= $2::bigint
  AND ($3::text[] IS NULL OR type = ANY($3))
  AND ($4::text IS NULL OR subject_id = $4)
  AND ($5::timestamptz IS NULL OR created_at >= $5)
  AND ($6::timestamptz IS NULL OR created_at < $6)
ORDER BY id
LIMIT $7

-- name: get_endpoint_backlog
SELECT name, count(id) FILTER (WHERE due_at IS NOT NULL), count(id) FILTER (WHERE due_at IS NULL)
FROM unnest($1::text[]) name
LEFT JOIN jobs ON id > 'deliveries:' || name || '/' AND id < 'deliveries:' || name || '0'
GROUP BY name

-- name: restart_deliveries
-- Restarts deliveries that are dead-lettered or backing off, but not those in flight.
WITH restarted_jobs AS (
    UPDATE jobs SET due_at = $2, attempts = 0
    WHERE id > 'deliveries:' || $1::text || '/' AND id < 'deliveries:' || $1 || '0'
      AND lease IS NULL AND attempts > 0
    RETURNING 1
)
SELECT count(*) FROM restarted_jobs

-- name: drop_deliveries
DELETE FROM jobs WHERE id > 'deliveries:' || $1::text || '/' AND id < 'deliveries:' || $1 || '0'

-- name: list_claimable_fulfillments
SELECT id FROM jobs
WHERE id > 'fulfillment:' AND id < 'fulfillment;'
  AND (waits_for IS NOT NULL OR due_at <= $1) AND NOT (SELECT maintenance FROM installation)
ORDER BY id
LIMIT $2

-- name: list_notification_groups
SELECT kind, label, currency, count(*), sum(amount_minor) AS amount_minor,
       min(subject_id) AS subject_id
FROM notices
WHERE id > $1::bigint AND id <= $2::bigint AND kind = ANY($3::text[])
GROUP BY kind, label, currency
ORDER BY kind, count(*) DESC, label, currency

-- name: purge_events
-- Keeps each event that a consumer has yet to enqueue, even a disabled one, and each that has a
-- delivery job, even a dead letter. Of the others, deletes only the oldest.
WITH oldest_events AS (
    SELECT id, created_at > $1::timestamptz - interval '30 days' AS is_recent
    FROM published_events
    WHERE id <= least((SELECT min(position) FROM endpoints),
                      (SELECT position FROM event_marks WHERE name = 'fulfillment'),
                      (SELECT max(id) FROM events))
      AND (created_at > $1::timestamptz - interval '30 days' OR NOT EXISTS (
          SELECT FROM endpoints e, jobs j WHERE j.id = 'deliveries:' || e.name || '/' || event_id))
    ORDER BY id LIMIT 2000
), deleted_rows AS (
    DELETE FROM events WHERE id = ANY(ARRAY(
        SELECT id FROM oldest_events
        WHERE id < ALL(ARRAY(SELECT min(id) FROM oldest_events WHERE is_recent HAVING count(*) > 0))))
    RETURNING id, created_at
), updated_cursor AS (
    INSERT INTO event_marks SELECT 'purged', id, created_at FROM deleted_rows ORDER BY id DESC LIMIT 1
    ON CONFLICT (name) DO UPDATE SET position = excluded.position, created_at = excluded.created_at
    WHERE excluded.position > event_marks.position
)
SELECT count(*) FROM deleted_rows

-- name: purge_notifications
-- Keeps those that a channel has yet to be sent.
WITH deleted_rows AS (
    DELETE FROM notices
    WHERE id = ANY(ARRAY(SELECT id FROM notices ORDER BY id LIMIT 2000))
      AND created_at <= $1::timestamptz - interval '7 days'
      AND id <= ALL(ARRAY(SELECT sent_through FROM notice_channels))
    RETURNING 1
)
SELECT count(*) FROM deleted_rows

-- name: purge_delivery_attempts
WITH deleted_rows AS (
    DELETE FROM delivery_attempts
    WHERE id = ANY(ARRAY(SELECT id FROM delivery_attempts ORDER BY id LIMIT 2000))
      AND created_at <= $1::timestamptz - interval '30 days'
    RETURNING 1
)
SELECT count(*) FROM deleted_rows

-- name: list_endpoints_blocking_purge
SELECT name FROM endpoints
WHERE NOT enabled AND (SELECT created_at FROM events WHERE id > position ORDER BY id LIMIT 1)
                      <= $1::timestamptz - interval '30 days'
ORDER BY name
