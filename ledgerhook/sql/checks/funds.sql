-- name: fund_allocations_add_up_to_their_movement
SELECT id, m.amount_minor, a.allocated_minor
FROM (SELECT id, fund_name, amount_minor, allocation_count FROM fund_movements
      WHERE id >= 'mov_' || $1 AND type <> 'income' AND customer_id IS NULL) m
FULL JOIN (SELECT movement_id AS id, fund_name, sum(amount_minor) AS allocated_minor, count(*)
           FROM fund_allocations WHERE movement_id >= 'mov_' || $1
           GROUP BY movement_id, fund_name) a USING (id, fund_name)
WHERE (-m.amount_minor, m.allocation_count) IS DISTINCT FROM (a.allocated_minor, a.count)

-- name: fund_corrections_reverse_their_expense
SELECT c.id, a.customer_id, sum(a.amount_minor) AS difference_minor
FROM fund_movements c JOIN fund_allocations a ON a.movement_id IN (c.id, c.corrects_id)
WHERE c.id >= 'mov_' || $1 AND c.corrects_id IS NOT NULL
GROUP BY c.id, a.fund_name, a.customer_id HAVING sum(a.amount_minor) <> 0

-- name: fund_incomes_are_the_shares_of_paid_orders
SELECT order_id, o.fund_minor, m.amount_minor AS income_minor
FROM (SELECT id AS order_id, payment_id, customer_id, fund_name, currency, fund_minor FROM orders
      WHERE id >= 'ord_' || $1 AND fund_minor > 0 AND paid_at IS NOT NULL AND NOT test) o
FULL JOIN (SELECT * FROM fund_movements
           WHERE id >= 'mov_' || $1 AND order_id >= 'ord_' || $1 AND type = 'income') m
    USING (order_id, payment_id, customer_id, fund_name, currency)
WHERE o.fund_minor IS DISTINCT FROM m.amount_minor

-- name: fund_refunds_are_the_returned_part_of_their_income
-- The fund may have refunded less than its share only if a `fund_shortfall` case records that the
-- platform covered the difference.
SELECT order_id, o.part_minor, m.taken_minor
FROM (SELECT id AS order_id, least(fund_minor, div(
                 fund_minor::numeric * (refunded_minor - wallet_refunded_minor + lost_minor),
                 external_minor)) AS part_minor
      FROM orders WHERE fund_minor > 0 AND NOT test AND refunded_minor + lost_minor > 0) o
FULL JOIN (SELECT order_id, -sum(amount_minor) AS taken_minor FROM fund_movements
           WHERE type IN ('refund', 'refund_reversal') GROUP BY order_id) m USING (order_id)
WHERE coalesce(taken_minor, 0) NOT BETWEEN 0 AND coalesce(part_minor, 0)
   OR coalesce(taken_minor, 0) < part_minor AND NOT EXISTS (
       SELECT FROM cases WHERE subject_id = o.order_id AND type = 'fund_shortfall')

-- name: fund_movements_match_the_ledger
SELECT transaction_id, fund_name, m.amount_minor AS moved_minor, -e.amount_minor AS booked_minor
FROM (SELECT transaction_id, fund_name, currency, sum(amount_minor) AS amount_minor
      FROM fund_movements GROUP BY 1, 2, 3) m
FULL JOIN (SELECT transaction_id, account_name AS fund_name, currency, amount_minor
           FROM ledger_entries WHERE account_type = 'fund') e
    USING (transaction_id, fund_name, currency)
LEFT JOIN (SELECT name AS fund_name, currency, true AS fund_exists FROM funds) f
    USING (fund_name, currency)
WHERE m.amount_minor IS DISTINCT FROM -e.amount_minor OR f.fund_exists IS NULL

-- name: no_fund_member_is_negative
SELECT fund_name, customer_id, sum(amount_minor) AS net_minor FROM fund_member_lines
GROUP BY fund_name, customer_id HAVING sum(amount_minor) < 0

-- name: fund_members_explain_the_balance
SELECT fund_name, sum(amount_minor) AS difference_minor
FROM (SELECT fund_name, amount_minor FROM fund_member_lines
      UNION ALL
      SELECT account_name, amount_minor FROM ledger_entries WHERE account_type = 'fund') amounts
GROUP BY fund_name HAVING sum(amount_minor) <> 0
