-- name: list_expired_orders
SELECT id FROM orders WHERE state IN ('draft', 'pending') AND expires_at <= $1

-- name: list_order_flags
-- One row for each flag that is set. OFFSET 0 forces one index probe per customer.
SELECT customer, 'maintenance', 1 FROM unnest($1::text[]) requested(customer)
WHERE (SELECT maintenance FROM installation)
UNION ALL
SELECT customer, 'has_status', 1 FROM unnest($1::text[]) requested(customer)
WHERE EXISTS (SELECT FROM customer_standings WHERE customer_id = customer OFFSET 0)
