-- name: purge_sessions
WITH deleted_rows AS (DELETE FROM console_sessions WHERE expires_at < $1 RETURNING 1)
SELECT count(*) FROM deleted_rows

-- name: disable_sequential_scans
SET LOCAL enable_seqscan = off

-- name: lock_progress
INSERT INTO payment_hours_progress (counted_before) VALUES ($1)
ON CONFLICT (id) DO UPDATE SET id = 1 RETURNING counted_before

-- name: count_payments
WITH upserted_hours AS (
    INSERT INTO payment_hours AS h
    SELECT date_trunc('hour', created_at, 'UTC'), type, currency, count(*), sum(amount_minor)
    FROM payment_events WHERE created_at >= $1 AND created_at < $2 AND type = ANY($3)
    GROUP BY 1, 2, 3
    ON CONFLICT (hour, classification, currency) DO UPDATE
    SET payments = h.payments + excluded.payments,
        amount_minor = h.amount_minor + excluded.amount_minor
    RETURNING 1
), updated_progress AS (
    UPDATE payment_hours_progress SET counted_before = $2
)
SELECT count(*) FROM upserted_hours

-- name: list_activity
-- The aggregated hours, plus the payment events that are not yet aggregated and not before $2.
SELECT hour, classification, currency, sum(payments) AS payments, sum(amount_minor) AS amount_minor
FROM (
    SELECT * FROM payment_hours WHERE hour >= $1
    UNION ALL
    SELECT date_trunc('hour', created_at, 'UTC'), type, currency, 1, amount_minor
    FROM payment_events
    WHERE created_at >= greatest($1, $2, (SELECT counted_before FROM payment_hours_progress))
      AND type = ANY($3)
) hourly_rows
GROUP BY 1, 2, 3 ORDER BY 1, 2, 3

-- name: search_resources
-- Every branch is one index probe. $2 is the search text in lower case, as internal ids are.
WITH search_ids AS (
    SELECT $2::text AS id
    UNION SELECT subject_id FROM published_events WHERE id = position_of($2) AND event_id = $2
)
SELECT DISTINCT * FROM (
    SELECT 'customer' AS kind, $1::text COLLATE "C" AS id, NULL::text COLLATE "C" AS fund_name
    WHERE EXISTS (SELECT FROM orders WHERE customer_id = $1)
       OR EXISTS (SELECT FROM ledger_entries WHERE customer_id = $1)
       OR EXISTS (SELECT FROM entitlements WHERE customer_id = $1)
    UNION ALL SELECT 'payment', id, NULL FROM payment_intents JOIN search_ids USING (id)
    UNION ALL SELECT 'payment', id, NULL FROM payment_intents WHERE provider_reference = $1
    UNION ALL SELECT 'payment', id, NULL FROM payment_intents WHERE checkout_reference = $1
    UNION ALL SELECT 'payment', payment_id, NULL FROM disputes JOIN search_ids USING (id)
    UNION ALL SELECT 'payment', payment_id, NULL FROM disputes WHERE provider_reference = $1
    UNION ALL SELECT 'payment', payment_id, NULL FROM refunds WHERE provider_reference = $1
    UNION ALL SELECT CASE WHEN payment_id IS NULL THEN 'order' ELSE 'payment' END,
                     coalesce(payment_id, order_id), NULL FROM refunds JOIN search_ids USING (id)
    UNION ALL SELECT 'order', id, NULL FROM orders JOIN search_ids USING (id)
    UNION ALL SELECT 'order', id, NULL FROM orders WHERE reference = $1
    UNION ALL SELECT 'order', order_id, NULL FROM fulfillments JOIN search_ids USING (id)
    UNION ALL SELECT 'case', id, NULL FROM cases JOIN search_ids USING (id)
    UNION ALL SELECT 'customer', customer_id, NULL FROM withdrawals JOIN search_ids USING (id)
    UNION ALL SELECT 'customer', customer_id, NULL FROM entitlements JOIN search_ids USING (id)
    UNION ALL SELECT 'transaction', id, NULL FROM ledger_transactions JOIN search_ids USING (id)
    UNION ALL SELECT 'webhook', id, NULL FROM provider_webhook_events JOIN search_ids USING (id)
    UNION ALL SELECT 'webhook', id, NULL FROM provider_webhook_events WHERE provider_event_id = $1
    UNION ALL SELECT 'webhook', subject_id, NULL FROM jobs
              WHERE queue = 'webhooks'
                AND waits_for = ANY(ARRAY(SELECT name || ':' || $1 FROM providers))
    UNION ALL SELECT 'fund', name, NULL FROM funds WHERE name = $2
    UNION ALL SELECT 'movement', id, fund_name FROM fund_movements JOIN search_ids USING (id)
) matches
ORDER BY kind, id LIMIT 50

-- name: list_customer_currencies
-- One index probe per currency, regardless of the entry count.
WITH RECURSIVE currencies(currency) AS (
    SELECT ''::text COLLATE "C"
    UNION ALL
    SELECT (SELECT min(e.currency)::text FROM ledger_entries e
            WHERE customer_id = $1 AND account_type = 'customer_wallet'
              AND e.currency > currencies.currency)
    FROM currencies WHERE currency IS NOT NULL
)
SELECT currency FROM currencies WHERE currency > ''

-- name: list_order_transactions
-- The ids of the transactions posted for order $1; if $2 is set, only for that payment.
WITH payments AS (
    SELECT id FROM payment_intents WHERE order_id = $1 AND id = coalesce($2, id)
), settled_order AS (
    SELECT id FROM orders WHERE id = $1 AND ($2 IS NULL OR payment_id = $2)
), subjects AS (
    SELECT id FROM payments
    UNION SELECT id FROM settled_order
    UNION SELECT id FROM refunds WHERE order_id = $1 AND (payment_id = $2 OR $2 IS NULL
        OR payment_id IS NULL AND EXISTS (SELECT FROM settled_order))
    UNION SELECT id FROM disputes WHERE payment_id = ANY(ARRAY(SELECT id FROM payments))
    UNION SELECT id FROM cases WHERE payment_id = ANY(ARRAY(SELECT id FROM payments))
    UNION SELECT id FROM fund_movements WHERE payment_id = ANY(ARRAY(SELECT id FROM payments))
                                          AND type IN ('refund', 'refund_reversal')
)
SELECT posted_transaction.id FROM subjects, LATERAL (
    -- A subject that is posted more than once appends a colon and a suffix to its id.
    SELECT id FROM ledger_transactions
    WHERE reference_id >= subjects.id AND reference_id < subjects.id || ';'
    OFFSET 0) posted_transaction

-- name: list_pending_approvals
-- Joins from the open orders, which are far fewer than the payments.
SELECT p.id FROM orders o, LATERAL (
    SELECT id FROM payment_intents
    WHERE order_id = o.id AND status = 'pending' AND provider = ANY($1) OFFSET 0) p
WHERE o.state IN ('draft', 'pending') AND cardinality($1::text[]) > 0
