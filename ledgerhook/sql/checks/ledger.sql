-- name: transactions_are_whole_and_balanced
SELECT id, t.entry_count, e.entries, e.unbalanced
FROM (SELECT id, entry_count FROM ledger_transactions WHERE id >= 'txn_' || $1) t
FULL JOIN (
    SELECT transaction_id AS id, sum(entries) AS entries, bool_or(total <> 0) AS unbalanced
    FROM (SELECT transaction_id, count(*) AS entries, sum(amount_minor) AS total
          FROM ledger_entries WHERE transaction_id >= 'txn_' || $1
          GROUP BY transaction_id, currency) by_currency
    GROUP BY transaction_id) e USING (id)
WHERE e.unbalanced OR t.entry_count IS DISTINCT FROM e.entries

-- name: no_wallet_fund_or_debt_is_negative
SELECT account_type, account_name, customer_id, currency, sum(amount_minor)
FROM ledger_entries
WHERE account_type IN ('customer_wallet', 'fund', 'customer_debt')
GROUP BY account_type, account_name, customer_id, currency
HAVING sign(sum(amount_minor)) = CASE account_type WHEN 'customer_debt' THEN -1 ELSE 1 END

-- name: checkpoints_match_the_entries
WITH bounds AS MATERIALIZED (
    SELECT array_agg(DISTINCT through_entry_id + 1 ORDER BY through_entry_id + 1) AS starts FROM ledger_checkpoints
), range_sums AS (
    SELECT width_bucket(id, (SELECT starts FROM bounds)) + 1 AS span,
           account_type, account_name, currency, sum(amount_minor) AS amount_minor
    FROM ledger_entries WHERE id <= (SELECT max(through_entry_id) FROM ledger_checkpoints)
    GROUP BY 1, 2, 3, 4
), amounts AS (
    SELECT span, account_type, account_name, currency, amount_minor FROM range_sums
    UNION ALL
    -- A checkpoint minus the previous one equals the sum of its range.
    SELECT span + side.range_offset, account_type, account_name, currency, side.sign * amount_minor
    FROM (SELECT *, dense_rank() OVER (ORDER BY through_entry_id) AS span FROM ledger_checkpoints) c,
         (VALUES (0, -1), (1, 1)) side(range_offset, sign)
)
SELECT span, account_type, account_name, currency, sum(amount_minor) AS difference
FROM amounts WHERE span <= (SELECT count(DISTINCT through_entry_id) FROM ledger_checkpoints)
GROUP BY 1, 2, 3, 4 HAVING sum(amount_minor) <> 0

-- name: customer_checkpoints_match_the_entries
SELECT customer_id, account_type, currency, through_entry_id
FROM (SELECT *, lag(through_entry_id, 1, 0) OVER account AS previous_entry_id,
             amount_minor - lag(amount_minor, 1, 0) OVER account AS range_minor
      FROM customer_checkpoints
      WINDOW account AS (PARTITION BY customer_id, account_type, currency
                         ORDER BY through_entry_id)) c
WHERE range_minor <> (
    SELECT coalesce(sum(amount_minor), 0)
    FROM customer_entries(c.customer_id, c.account_type, c.currency,
                          previous_entry_id, through_entry_id))

-- name: wallets_cover_their_holds_and_credits
SELECT customer_id, currency, sum(amount_minor) AS uncovered_minor
FROM (
    SELECT customer_id, currency, amount_minor FROM ledger_entries
    WHERE account_type = 'customer_wallet'
    UNION ALL SELECT customer_id, currency, wallet_minor FROM orders
              WHERE state IN ('draft', 'pending') AND wallet_minor > 0
    UNION ALL SELECT customer_id, currency, amount_minor FROM wallet_holds
    UNION ALL SELECT customer_id, currency, free_minor FROM wallet_credits
) amounts
GROUP BY customer_id, currency HAVING sum(amount_minor) > 0

-- name: running_totals_match_their_rows
SELECT * FROM running_total_differences
