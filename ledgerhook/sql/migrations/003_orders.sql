-- Orders and their fulfillment.

CREATE TABLE orders (
    id ident PRIMARY KEY,
    customer_id ident NOT NULL,
    idempotency_key ident NOT NULL,
    operation text NOT NULL CONSTRAINT known_operation CHECK (operation IN (
        'goods', 'topup', 'purchase', 'trial', 'extension', 'renewal', 'upgrade', 'downgrade',
        'addon', 'gift')),
    state ident NOT NULL CONSTRAINT known_order_state CHECK (state IN (
        'draft', 'pending', 'paid', 'fulfilled', 'cancelled', 'expired',
        'partially_refunded', 'refunded')),
    currency currency NOT NULL,
    subtotal_minor amount NOT NULL,
    discount_minor amount NOT NULL DEFAULT 0,
    wallet_minor amount NOT NULL DEFAULT 0,
    external_minor amount NOT NULL,
    created_at timestamptz NOT NULL,
    expires_at timestamptz NOT NULL,
    -- Whether the caller chose `expires_at`. If not, a slow way of paying may extend it.
    expiry_chosen boolean NOT NULL DEFAULT false,
    test boolean NOT NULL DEFAULT false,
    metadata jsonb NOT NULL DEFAULT '{}',
    fund_name ident,
    fund_minor amount NOT NULL DEFAULT 0,
    -- The payment that settled the order; null if the wallet paid it all.
    payment_id ident,
    paid_minor amount NOT NULL DEFAULT 0,
    refunded_minor amount NOT NULL DEFAULT 0,
    -- The part of `refunded_minor` that returned `wallet_minor`.
    wallet_refunded_minor amount NOT NULL DEFAULT 0,
    -- Taken back by lost disputes.
    lost_minor amount NOT NULL DEFAULT 0,
    -- Already given back in another form, such as a discount on a later order.
    unrefundable_minor amount NOT NULL DEFAULT 0,
    paid_at timestamptz,
    fulfilled_at timestamptz,
    promo_code ident,
    -- What was bought from the catalog, as it stood when the order was priced.
    terms jsonb,
    -- Whether something of the customer's, such as a referral, may wait for this settlement.
    watched boolean NOT NULL DEFAULT false,
    CONSTRAINT one_order_per_key UNIQUE (customer_id, idempotency_key),
    CONSTRAINT parts_add_up CHECK (wallet_minor + external_minor = subtotal_minor - discount_minor),
    CONSTRAINT refunds_within_paid CHECK (
        refunded_minor + lost_minor <= paid_minor
        AND wallet_refunded_minor <= least(wallet_minor, refunded_minor)),
    CONSTRAINT fund_share_within_external CHECK (
        fund_minor <= external_minor AND (fund_name IS NULL) = (fund_minor = 0)),
    CONSTRAINT topup_is_plain CHECK (
        operation <> 'topup' OR wallet_minor + discount_minor + fund_minor = 0)
);
CREATE INDEX ON orders (customer_id, id);
CREATE INDEX orders_in_rare_states ON orders (state, id)
WHERE state NOT IN ('pending', 'paid', 'fulfilled');
CREATE INDEX orders_of_rare_operations ON orders (operation, id)
WHERE operation NOT IN ('goods', 'purchase', 'renewal');
CREATE INDEX orders_to_expire ON orders (expires_at) WHERE state IN ('draft', 'pending');
CREATE INDEX orders_holding_wallet ON orders (customer_id, currency)
WHERE state IN ('draft', 'pending') AND wallet_minor > 0;
CREATE INDEX topups_by_time ON orders (customer_id, currency, created_at) WHERE operation = 'topup';
CREATE INDEX orders_holding_slots ON orders (customer_id)
WHERE terms IS NOT NULL AND state IN ('draft', 'pending');
CREATE INDEX orders_using_promotions ON orders (promo_code, customer_id)
WHERE promo_code IS NOT NULL AND state NOT IN ('cancelled', 'expired');

-- Customers need no registration. One has a row only if their orders need a second look.
CREATE TABLE customer_standings (
    customer_id ident PRIMARY KEY,
    suspended_at timestamptz,
    reason text
);

-- All that creating an order must know of the installation, in one look-up.
CREATE VIEW order_gate AS
SELECT id, maintenance,
       (SELECT min(customer_id) FROM customer_standings) IS NOT NULL AS has_standings
FROM installation;

-- The table of allowed moves. A closed order can still be paid because money can still arrive,
-- and a refunded one can go back because a refund can fail after it succeeded.
CREATE FUNCTION order_may_move(was text, becomes text) RETURNS boolean
LANGUAGE sql IMMUTABLE RETURN CASE was
    WHEN 'draft'     THEN becomes IN ('pending', 'paid', 'cancelled', 'expired')
    WHEN 'pending'   THEN becomes IN ('paid', 'cancelled', 'expired')
    WHEN 'cancelled' THEN becomes IN ('paid')
    WHEN 'expired'   THEN becomes IN ('paid')
    WHEN 'paid'      THEN becomes IN ('fulfilled', 'partially_refunded', 'refunded')
    WHEN 'fulfilled' THEN becomes IN ('partially_refunded', 'refunded')
    WHEN 'partially_refunded' THEN becomes IN ('refunded', 'paid', 'fulfilled')
    WHEN 'refunded'  THEN becomes IN ('partially_refunded', 'paid', 'fulfilled')
END;

CREATE TRIGGER order_moves_as_allowed AFTER UPDATE ON orders FOR EACH ROW
WHEN (OLD.state <> NEW.state AND (
    NOT order_may_move(OLD.state, NEW.state)
    OR OLD.state = 'cancelled' AND NEW.operation <> 'topup'))
EXECUTE FUNCTION refuse_change();

CREATE TRIGGER order_starts_unpaid_or_paid AFTER INSERT ON orders FOR EACH ROW
WHEN (NEW.state <> 'draft' AND NOT order_may_move('draft', NEW.state))
EXECUTE FUNCTION refuse_change();

-- A top-up counts as credited exactly when it has its ledger transaction.
CREATE FUNCTION require_topup_booked() RETURNS trigger LANGUAGE plpgsql
SET enable_seqscan = off SET jit = off AS $$
DECLARE
    order_id ident := to_jsonb(NEW) ->> TG_ARGV[0];
BEGIN
    IF EXISTS (SELECT FROM orders WHERE id = order_id AND operation = 'topup'
               AND state NOT IN ('draft', 'pending', 'cancelled', 'expired'))
       <> EXISTS (SELECT FROM ledger_transactions
                  WHERE (reference_id, reference_type, type) = (order_id, 'order', 'topup'))
    THEN
        PERFORM refuse(TG_NAME, format('top-up %s and the ledger disagree', order_id));
    END IF;
    RETURN NULL;
END $$;
CREATE CONSTRAINT TRIGGER credited_topup_is_booked AFTER INSERT OR UPDATE ON orders
INITIALLY DEFERRED FOR EACH ROW
WHEN (NEW.operation = 'topup' AND NEW.state NOT IN ('draft', 'pending', 'cancelled', 'expired'))
EXECUTE FUNCTION require_topup_booked('id');
CREATE CONSTRAINT TRIGGER booked_topup_is_credited AFTER INSERT ON ledger_transactions
INITIALLY DEFERRED FOR EACH ROW WHEN (NEW.type = 'topup')
EXECUTE FUNCTION require_topup_booked('reference_id');

-- What a paid order obliges the merchant's service to do.
CREATE TABLE fulfillments (
    id ident PRIMARY KEY,
    order_id ident NOT NULL CONSTRAINT one_fulfillment_per_order UNIQUE,
    customer_id ident NOT NULL,
    operation text NOT NULL,
    created_at timestamptz NOT NULL
);
CALL only_grows('fulfillments');
CALL refers_for_good('fulfillments', 'order_id', 'orders');
