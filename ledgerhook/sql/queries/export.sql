-- name: count_entries
SELECT count(*) FROM ledger_entries
WHERE posted_at >= $1 AND posted_at < $2 AND currency = coalesce($3::text, currency)

-- name: list_entries
-- Timestamps are formatted here, which saves the streaming process a quarter of its work.
SELECT t.id AS transaction_id,
       to_char(t.posted_at AT TIME ZONE 'UTC', format) AS posted_at,
       to_char(t.occurred_at AT TIME ZONE 'UTC', format) AS occurred_at,
       t.type, t.reference_type, t.reference_id, t.compensates_id, t.reason,
       e.account_type, e.account_name, e.customer_id, e.currency, e.amount_minor
FROM ledger_transactions t JOIN ledger_entries e ON e.transaction_id = t.id,
     (VALUES ('YYYY-MM-DD"T"HH24:MI:SS.US"+00:00"')) iso(format)
WHERE e.posted_at >= $1 AND e.posted_at < $2 AND e.currency = coalesce($3::text, e.currency)
ORDER BY t.id, e.id
