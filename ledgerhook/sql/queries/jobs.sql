-- name: claim_jobs
-- The row locks last until the batch commits, so a crashed worker's jobs are released immediately.
-- The first row calls `require_durable_commit`, so an empty claim writes no WAL.
SELECT id, queue, lane, subject_id, due_at, attempts, lease, waits_for,
       CASE WHEN (SELECT require_durable_commit()) THEN oldest_jobs.reason END, unfinished_since
FROM (
    SELECT * FROM jobs
    WHERE queue = $1::text AND lane = $2::text AND due_at BETWEEN $3 AND $4
    ORDER BY due_at
    LIMIT $5
    FOR UPDATE SKIP LOCKED) oldest_jobs

-- name: claim_newest_jobs
-- Newest by the time at which they first became due, so that retries do not precede a new job.
SELECT id, queue, lane, subject_id, due_at, attempts, lease, waits_for,
       CASE WHEN (SELECT require_durable_commit()) THEN newest_jobs.reason END, unfinished_since
FROM (
    SELECT * FROM jobs
    WHERE due_at <= $4 AND id = ANY(ARRAY(
        SELECT id FROM jobs
        WHERE queue = $1::text AND lane = $2::text AND due_at BETWEEN $3 AND $4
        ORDER BY due_at DESC
        LIMIT 500))
    ORDER BY coalesce(unfinished_since, due_at) DESC
    LIMIT $5
    FOR UPDATE SKIP LOCKED) newest_jobs

-- name: list_due_partitions
-- Each partition's earliest job, found with a loose index scan over `lane`.
WITH RECURSIVE partitions AS (
    SELECT name COLLATE "C" AS queue, first_job.*
    FROM unnest($1::text[]) name, LATERAL (
        SELECT lane, due_at FROM jobs WHERE queue = name AND due_at IS NOT NULL
        ORDER BY lane, due_at LIMIT 1) first_job
    UNION ALL
    SELECT partitions.queue, next_job.*
    FROM partitions, LATERAL (
        SELECT lane, due_at FROM jobs
        WHERE queue = partitions.queue AND lane > partitions.lane AND due_at IS NOT NULL
        ORDER BY lane, due_at LIMIT 1) next_job
)
SELECT queue, lane, due_at FROM partitions WHERE due_at <= $2

-- name: list_due_jobs
SELECT 1 FROM jobs WHERE queue = $1::text AND due_at <= $2 LIMIT $3

-- name: renew_leases
UPDATE jobs SET due_at = $3
WHERE id IN (
    SELECT id FROM jobs
    JOIN unnest($1::text[], $2::text[]) active_leases(id, lease) USING (id, lease)
    FOR UPDATE OF jobs SKIP LOCKED)
RETURNING lease

-- name: wake_waiting_jobs
-- Includes jobs that are already due, because a worker that read the earlier state may be
-- rescheduling one concurrently.
UPDATE jobs SET due_at = least(due_at, $2) WHERE waits_for = ANY($1::text[])

-- name: insert_missing_jobs
INSERT INTO jobs (id, queue, lane, subject_id, due_at)
SELECT $1::text || ':' || subject, $1, subject, subject, $3 FROM unnest($2::text[]) subject
ORDER BY subject
ON CONFLICT DO NOTHING

-- name: get_backlog
SELECT queue, lane,
       (SELECT name FROM endpoints WHERE fulfills AND queue = 'fulfillment') AS fulfillment_endpoint,
       count(*) FILTER (WHERE due_at <= $1) AS due,
       count(*) FILTER (WHERE due_at > $1 AND waits_for IS NULL) AS later,
       count(*) FILTER (WHERE due_at > $1 AND waits_for IS NOT NULL) AS waiting,
       count(*) FILTER (WHERE due_at IS NULL) AS parked,
       coalesce(extract(epoch FROM $1 - min(due_at) FILTER (WHERE due_at <= $1)), 0)::float8
           AS oldest_due_seconds,
       count(*) FILTER (WHERE is_unfinished) AS unfinished,
       coalesce(extract(epoch FROM $1 - min(least(unfinished_since, due_at))
           FILTER (WHERE is_unfinished)), 0)::float8 AS oldest_unfinished_seconds
FROM (
    SELECT *, due_at <= $1 OR (due_at IS NOT NULL AND unfinished_since IS NOT NULL) AS is_unfinished
    FROM jobs) jobs
GROUP BY queue, lane
