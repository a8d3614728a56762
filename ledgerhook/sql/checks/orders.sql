-- name: paid_orders_are_booked_for_what_was_paid
SELECT id, o.paid_minor, postings.amount_minor AS booked_minor
FROM (SELECT id, paid_minor FROM orders WHERE paid_minor > 0 AND id >= 'ord_' || $1) o
FULL JOIN (
    SELECT t.reference_id AS id, sum(e.amount_minor) AS amount_minor
    FROM ledger_transactions t JOIN ledger_entries e ON e.transaction_id = t.id
    WHERE t.reference_type = 'order' AND t.type IN ('payment', 'topup') AND e.amount_minor > 0
      AND t.reference_id >= 'ord_' || $1 AND e.transaction_id >= 'txn_' || $1
    GROUP BY t.reference_id) postings USING (id)
WHERE o.paid_minor IS DISTINCT FROM postings.amount_minor

-- name: orders_agree_with_their_payment
SELECT o.id, o.state, o.paid_minor, o.refunded_minor, p.received_minor
FROM orders o LEFT JOIN payment_intents p ON p.id = o.payment_id AND p.id >= 'pay_' || $1
WHERE o.id >= 'ord_' || $1 AND (
    (o.paid_at IS NULL) <> (o.state IN ('draft', 'pending', 'cancelled', 'expired'))
    OR o.paid_minor <> CASE WHEN o.paid_at IS NULL THEN 0
                            ELSE o.wallet_minor + coalesce(p.received_minor, 0) END
    OR o.paid_at IS NOT NULL AND o.operation <> 'topup'
       AND o.paid_minor <> o.subtotal_minor - o.discount_minor
    OR (o.state = 'partially_refunded') <> (o.refunded_minor BETWEEN 1 AND o.paid_minor - 1)
    OR o.paid_minor > 0 AND (o.state = 'refunded') <> (o.refunded_minor = o.paid_minor))

-- name: paid_orders_have_their_fulfillment
SELECT o.id, o.state
FROM orders o LEFT JOIN fulfillments f ON f.order_id = o.id AND f.order_id >= 'ord_' || $1
WHERE o.id >= 'ord_' || $1 AND (f.id IS NOT NULL) <> (o.paid_at IS NOT NULL AND o.operation <> 'topup')

-- name: received_money_settled_an_order_or_has_a_case
SELECT p.id, p.classification
FROM payment_intents p
LEFT JOIN orders o ON o.id = p.order_id AND o.id >= 'ord_' || $1
LEFT JOIN cases c ON c.subject_id = p.id AND c.subject_id >= 'pay_' || $1 AND c.type = p.classification
WHERE p.id >= 'pay_' || $1 AND p.status = 'succeeded'
  AND (c.id IS NOT NULL) = (p.id IS NOT DISTINCT FROM coalesce(
      o.payment_id, (SELECT payment_id FROM orders WHERE id = p.order_id)))

-- name: unapplied_money_equals_the_open_cases
SELECT currency, sum(amount_minor) AS difference_minor
FROM (SELECT currency, amount_minor FROM ledger_entries WHERE account_type = 'unapplied'
      UNION ALL
      SELECT currency, amount_minor FROM cases WHERE status = 'open') amounts
GROUP BY currency HAVING sum(amount_minor) <> 0
