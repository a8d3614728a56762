-- name: get_buckets
SELECT key, coalesce(version, 0) AS version, state, rate_limit_per_second, max_concurrency
FROM unnest($1::text[]) key
LEFT JOIN rate_limit_buckets USING (key)
LEFT JOIN providers ON 'provider:' || name = key

-- name: compare_and_swap_bucket
-- No lock outlasts the statement, so a frozen process cannot stop the calls of the others.
INSERT INTO rate_limit_buckets AS stored (key, version, state) VALUES ($1, $2::bigint + 1, $3)
ON CONFLICT (key) DO UPDATE SET version = excluded.version, state = excluded.state
WHERE stored.version = $2
RETURNING 1
