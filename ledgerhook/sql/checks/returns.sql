-- name: payments_agree_with_their_refunds
SELECT id, p.refunded_minor, r.refunded, p.refunding_minor, r.refunding, p.credited_minor, r.credited
FROM (SELECT * FROM payment_intents WHERE id >= 'pay_' || $1) p
LEFT JOIN (
    SELECT payment_id AS id,
           sum(amount_minor) FILTER (WHERE status = 'succeeded' AND destination = 'provider') refunded,
           sum(amount_minor) FILTER (WHERE status IN ('pending', 'unknown')) refunding,
           sum(amount_minor) FILTER (WHERE destination = 'wallet') credited
    FROM refunds WHERE payment_id >= 'pay_' || $1 GROUP BY payment_id) r USING (id)
WHERE (p.refunded_minor, p.refunding_minor, p.credited_minor)
   <> (coalesce(r.refunded, 0), coalesce(r.refunding, 0), coalesce(r.credited, 0))

-- name: payments_agree_with_their_disputes_and_takebacks
SELECT id, p.refunded_minor, p.disputed_minor, d.taken_minor, t.sourced_minor
FROM (SELECT * FROM payment_intents WHERE id >= 'pay_' || $1) p
LEFT JOIN (SELECT payment_id AS id, sum(withdrawn_minor - reinstated_minor) AS taken_minor
           FROM disputes WHERE payment_id >= 'pay_' || $1 GROUP BY payment_id) d USING (id)
LEFT JOIN (SELECT payment_id AS id,
                  case_minor + order_minor + wallet_minor + debt_minor + loss_minor AS sourced_minor
           FROM takebacks WHERE payment_id >= 'pay_' || $1) t USING (id)
WHERE p.disputed_minor <> coalesce(d.taken_minor, 0)
   OR p.refunded_minor + p.disputed_minor <> coalesce(t.sourced_minor, 0)

-- name: orders_agree_with_their_refunds
SELECT o.id, o.refunded_minor, o.wallet_refunded_minor, w.amount_minor
FROM orders o
LEFT JOIN payment_intents p ON p.id = o.payment_id AND p.id >= 'pay_' || $1
LEFT JOIN (SELECT order_id, sum(amount_minor) AS amount_minor FROM refunds
           WHERE payment_id IS NULL AND order_id >= 'ord_' || $1 GROUP BY order_id) w
       ON w.order_id = o.id
WHERE o.id >= 'ord_' || $1 AND (
    o.wallet_refunded_minor <> coalesce(w.amount_minor, 0)
    OR o.refunded_minor - o.wallet_refunded_minor
       <> coalesce(least(p.received_minor, p.refunded_minor + p.credited_minor), 0))

-- name: each_provider_holds_what_its_payments_left
-- Excludes fees and transfers, which only the ledger records.
SELECT provider, currency, sum(amount_minor) AS difference_minor
FROM (SELECT e.account_name AS provider, e.currency, e.amount_minor
      FROM ledger_entries e
      WHERE e.account_type = 'provider_clearing' AND NOT EXISTS (
          SELECT FROM ledger_transactions t
          WHERE t.id = e.transaction_id AND t.type IN ('fee', 'transfer', 'compensation'))
      UNION ALL
      SELECT provider, currency, refunded_minor + disputed_minor - received_minor
      FROM payment_intents
      UNION ALL
      SELECT provider, currency, -held_minor FROM lost_payments) amounts
GROUP BY provider, currency HAVING sum(amount_minor) <> 0

-- name: open_refunds_have_a_job_or_a_case
SELECT r.id, r.status FROM refunds r
WHERE r.status IN ('pending', 'unknown') AND r.provider_reference IS NULL AND r.id >= 'ref_' || $1
  AND NOT EXISTS (SELECT FROM jobs WHERE id = 'refunds:' || r.id AND due_at IS NOT NULL)
  AND NOT EXISTS (SELECT FROM cases WHERE subject_id = r.id AND status = 'open')

-- name: debts_equal_what_was_taken_from_spent_wallets
SELECT customer_id, currency, sum(amount_minor) AS difference_minor
FROM (SELECT customer_id, currency, amount_minor FROM ledger_entries
      WHERE account_type = 'customer_debt'
      UNION ALL
      SELECT t.customer_id, p.currency, -t.debt_minor
      FROM takebacks t JOIN payment_intents p ON p.id = t.payment_id WHERE t.debt_minor > 0
      UNION ALL
      SELECT customer_id, currency, -debt_minor FROM credit_revocations) amounts
GROUP BY customer_id, currency HAVING sum(amount_minor) <> 0

-- name: withdrawals_payable_equal_the_open_requests
SELECT currency, sum(amount_minor) AS difference_minor
FROM (SELECT currency, amount_minor FROM ledger_entries WHERE account_type = 'withdrawals_payable'
      UNION ALL
      SELECT currency, amount_minor FROM withdrawals WHERE status = 'requested') amounts
GROUP BY currency HAVING sum(amount_minor) <> 0
