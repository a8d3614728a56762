-- name: try_lock
SELECT pg_try_advisory_xact_lock(hashtextextended('checkpoints', 0))

-- name: get_checkpoint_bounds
SELECT (SELECT coalesce(max(through_entry_id), 0) FROM ledger_checkpoints),
       (SELECT max(last_posted_at) FROM ledger_checkpoints),
       (SELECT coalesce(max(id), 0) FROM ledger_entries)

-- name: get_range_end
SELECT max(id) FROM (
    SELECT id FROM ledger_entries WHERE id > $1 AND id <= $2 ORDER BY id LIMIT $3) entry_range

-- name: insert_account_checkpoints
INSERT INTO ledger_checkpoints
SELECT $2, account_type, account_name, currency, sum(amount_minor),
       min(min(first_posted_at)) OVER (), max(max(last_posted_at)) OVER ()
FROM (
    SELECT account_type, account_name, currency, amount_minor,
           NULL AS first_posted_at, last_posted_at
    FROM ledger_checkpoints WHERE through_entry_id = $1
    UNION ALL
    SELECT account_type, account_name, currency, amount_minor, posted_at, posted_at
    FROM ledger_entries WHERE id > $1 AND id <= $2
) amounts
GROUP BY account_type, account_name, currency

-- name: insert_customer_checkpoints
-- Checkpoints the customer accounts with entries in ($1, $2] and $3 or more entries since their
-- last checkpoint. One entry in sixteen is sampled: most accounts have few, and a busy one is soon
-- sampled.
INSERT INTO customer_checkpoints
SELECT account.*, $2, coalesce(previous.amount_minor, 0) + recent.amount_minor,
       recent.first_posted_at, greatest(previous.last_posted_at, recent.last_posted_at)
FROM (SELECT DISTINCT customer_id, account_type, currency FROM ledger_entries
      WHERE id > $1 AND id <= $2 AND hashint8(id) & 15 = 0
        AND account_type IN ('customer_wallet', 'customer_debt')) account
LEFT JOIN LATERAL (
    SELECT * FROM customer_checkpoints c
    WHERE (c.customer_id, c.account_type, c.currency)
        = (account.customer_id, account.account_type, account.currency)
    ORDER BY through_entry_id DESC LIMIT 1) previous ON true,
LATERAL (
    SELECT count(*) AS entry_count, sum(amount_minor) AS amount_minor,
           min(posted_at) AS first_posted_at, max(posted_at) AS last_posted_at
    FROM customer_entries(account.customer_id, account.account_type, account.currency,
                          coalesce(previous.through_entry_id, 0), $2)) recent
WHERE recent.entry_count >= $3
