-- name: list_dead_letters
-- $1 is the cursor, $2 the limit, and the rest are optional filters. The scan follows the index
-- `jobs_parked`; a job's id starts with its queue.
SELECT id, queue, dependency, reason
FROM jobs, split_part(lane, '/', 1) dependency, coalesce(dead_lettered_at, '-infinity') stopped_at
WHERE due_at IS NULL AND (queue, id) > (split_part($1::text, ':', 1), $1::text)
  AND ($3::text IS NULL OR queue = $3)
  AND ($4::text IS NULL OR dependency = $4 AND queue NOT IN ('deliveries', 'fulfillment', 'notices'))
  AND ($5::text IS NULL OR queue = 'deliveries' AND dependency = $5
       OR queue = 'fulfillment' AND EXISTS (SELECT FROM endpoints WHERE name = $5 AND fulfills))
  AND ($6::text IS NULL OR strpos(lower(reason), lower($6)) > 0)
  AND ($7::timestamptz IS NULL OR stopped_at >= $7)
  AND ($8::timestamptz IS NULL OR stopped_at < $8)
ORDER BY queue, id
LIMIT $2
