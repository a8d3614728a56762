-- The unused time that a refund or a lost dispute removed, which is restored if the payment returns.
CREATE TABLE revoked_time (
    order_id ident PRIMARY KEY,
    customer_id ident NOT NULL,
    entitlement_id ident NOT NULL,
    spans jsonb NOT NULL
);

-- For earlier reversals, the history gives the removed time of a period that involved no trade-in.
INSERT INTO revoked_time
SELECT DISTINCT ON (o.id) o.id, c.customer_id, c.entitlement_id, jsonb_build_array(jsonb_build_object(
    'source', 'order', 'order_id', o.id, 'code', o.terms -> 'plan', 'version', o.terms -> 'version',
    'limits', coalesce(o.terms -> 'limits', '{}'), 'seconds', removed.seconds,
    'starts_at', c.created_at, 'ends_at', c.created_at + removed.seconds * interval '1 second',
    'shares', jsonb_build_array(jsonb_build_object(
        'order_id', o.id, 'seconds', removed.seconds,
        'amount_minor', div(o.paid_minor::numeric * removed.seconds, (o.terms ->> 'seconds')::numeric)))))
FROM entitlement_changes c
JOIN orders o ON o.id = c.order_id, LATERAL (
    SELECT extract(epoch FROM previous.ends_at - c.ends_at)::bigint AS seconds
    FROM entitlement_changes previous
    WHERE previous.entitlement_id = c.entitlement_id AND previous.id < c.id
    ORDER BY previous.id DESC LIMIT 1) removed
WHERE c.action IN ('shortened', 'revoked') AND removed.seconds > 0
  AND (o.state = 'refunded' OR o.lost_minor > 0) AND o.payment_id IS NOT NULL
  AND o.unrefundable_minor = 0 AND NOT o.terms ? 'carried_minor'
ORDER BY o.id, c.id;

-- A gift that a reversal revoked becomes unclaimed again if the payment returns.
CREATE OR REPLACE TRIGGER code_is_used_once BEFORE UPDATE ON access_codes FOR EACH ROW
WHEN (OLD.status <> 'unclaimed'
      AND NOT (OLD.status = 'revoked' AND NEW.status = 'unclaimed' AND OLD.order_id IS NOT NULL))
EXECUTE FUNCTION refuse_change();
