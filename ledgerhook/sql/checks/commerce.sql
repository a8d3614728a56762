-- name: paid_orders_gave_what_they_bought
SELECT o.id, o.operation, o.state
FROM orders o
LEFT JOIN entitlement_changes c
    ON c.order_id = o.id AND c.order_id >= 'ord_' || $1
   AND c.action IN ('started', 'extended', 'changed')
LEFT JOIN access_codes g ON g.order_id = o.id AND g.order_id >= 'ord_' || $1
WHERE o.id >= 'ord_' || $1 AND o.terms IS NOT NULL
  AND (o.paid_at IS NOT NULL) <> (coalesce(c.id, g.id) IS NOT NULL)

-- name: entitlements_end_when_their_history_says
SELECT e.id, e.ends_at
FROM entitlements e
WHERE e.id >= 'ent_' || $1 AND NOT EXISTS (
    SELECT FROM entitlement_changes c
    WHERE c.entitlement_id = e.id AND c.entitlement_id >= 'ent_' || $1 AND c.ends_at = e.ends_at)

-- name: orders_that_were_taken_back_give_nothing
SELECT e.id, o.id AS order_id
FROM entitlements e, jsonb_array_elements(e.schedule || e.capacity) span,
     jsonb_array_elements(coalesce(span -> 'shares', jsonb_build_array(span))) share
JOIN orders o ON o.id = share ->> 'order_id'
WHERE (o.state = 'refunded' OR o.lost_minor > 0 AND o.refunded_minor + o.lost_minor = o.paid_minor)
  AND (span ->> 'ends_at')::timestamptz > greatest(
    now(), (SELECT created_at FROM events ORDER BY id DESC LIMIT 1))
