-- name: sum_customer_accounts
SELECT requested.*, total.amount_minor
FROM unnest($1::text[], $2::text[], $3::text[]) requested(customer, account, currency_code),
     customer_sum(customer, account, currency_code) total

-- name: sum_accounts
SELECT account_type, account_name, currency, amount_minor FROM account_sums
ORDER BY currency, account_type, account_name

-- name: sum_accounts_at
-- Sums the last checkpoint whose entries all precede $1, the entries up to $1 in the later
-- checkpoint ranges that have any, and those after the last checkpoint.
WITH base AS (
    SELECT coalesce((SELECT through_entry_id FROM ledger_checkpoints WHERE last_posted_at <= $1
                     ORDER BY last_posted_at DESC, through_entry_id DESC LIMIT 1), 0) AS id
), bounds AS (
    SELECT max(through_entry_id) FILTER (WHERE first_posted_at <= $1) AS mixed_through,
           coalesce(max(through_entry_id), (SELECT id FROM base)) AS covered_through
    FROM ledger_checkpoints WHERE through_entry_id > (SELECT id FROM base)
)
SELECT account_type, account_name, currency, sum(amount_minor)
FROM (
    SELECT account_type, account_name, currency, amount_minor FROM ledger_checkpoints
    WHERE through_entry_id = (SELECT id FROM base)
    UNION ALL
    SELECT account_type, account_name, currency, amount_minor FROM ledger_entries
    WHERE id > (SELECT id FROM base) AND id <= (SELECT mixed_through FROM bounds)
      AND posted_at <= $1
    UNION ALL
    SELECT account_type, account_name, currency, amount_minor FROM ledger_entries
    WHERE id > (SELECT covered_through FROM bounds) AND id <= (SELECT max(id) FROM ledger_entries)
      AND posted_at <= $1
) amounts
GROUP BY account_type, account_name, currency
ORDER BY currency, account_type, account_name

-- name: sum_customer_account_at
-- As `sum_accounts_at`, for one customer account as of $4.
WITH bounds AS (
    SELECT coalesce(max(through_entry_id) FILTER (WHERE last_posted_at <= $4), 0) AS base,
           coalesce(max(through_entry_id) FILTER (WHERE first_posted_at <= $4), 0) AS mixed_through,
           coalesce(max(through_entry_id), 0) AS covered_through
    FROM customer_checkpoints
    WHERE (customer_id, account_type, currency) = ($1::text, $2::text, $3::text)
)
SELECT (SELECT amount_minor FROM customer_sum($1, $2, $3, base))
     + (SELECT coalesce(sum(amount_minor), 0)
        FROM customer_entries($1, $2, $3, base, mixed_through) WHERE posted_at <= $4)
     + (SELECT coalesce(sum(amount_minor), 0)
        FROM customer_entries($1, $2, $3, covered_through, 9223372036854775807)
        WHERE posted_at <= $4)
FROM bounds

-- name: list_account_statement
-- A page of a customer account's entries, newest first, each with its running balance.
WITH page AS (
    SELECT * FROM customer_entries($1::text, $2::text, $3::text, 0, $4)
    ORDER BY id + 0 DESC LIMIT $5
)
SELECT page.id, page.transaction_id, t.type, t.reference_type, t.reference_id, t.reason,
       t.occurred_at, t.posted_at, page.amount_minor,
       (SELECT amount_minor FROM customer_sum($1, $2, $3, (SELECT min(id) - 1 FROM page)))
           + sum(page.amount_minor) OVER (ORDER BY page.id) AS running_minor
FROM page, LATERAL (SELECT * FROM ledger_transactions WHERE id = page.transaction_id OFFSET 0) t
ORDER BY page.id DESC

-- name: sum_treasury
SELECT requested.currency, (SELECT sum(amount_minor) FROM account_sums s
                            WHERE s.account_type = 'treasury' AND s.currency = requested.currency)
FROM unnest($1::text[]) requested(currency)

-- name: has_transfer
SELECT requested.type,
       ((SELECT min(id) FROM ledger_transactions WHERE type = 'transfer') IS NOT NULL)::int
FROM unnest($1::text[]) requested(type)
