-- Carts, checkout sessions, codes, referrals, renewals and imports.

CREATE TABLE carts (
    id ident PRIMARY KEY,
    customer_id ident NOT NULL,
    choice jsonb NOT NULL,
    -- The total that the customer last saw: a ceiling, never the price.
    seen_minor amount NOT NULL,
    auto_purchase boolean NOT NULL,
    expires_at timestamptz NOT NULL,
    status text NOT NULL CHECK (status IN ('open', 'purchased', 'cancelled', 'expired')),
    blocked_by text,
    order_id ident REFERENCES orders,
    CONSTRAINT purchased_cart_names_its_order CHECK ((status = 'purchased') = (order_id IS NOT NULL))
);
CREATE UNIQUE INDEX one_open_cart_per_customer ON carts (customer_id) WHERE status = 'open';

CREATE TABLE checkout_sessions (
    id ident PRIMARY KEY,
    customer_id ident NOT NULL,
    channel ident NOT NULL,
    choice jsonb NOT NULL,
    quote jsonb NOT NULL,
    expires_at timestamptz NOT NULL,
    status text NOT NULL CHECK (status IN ('open', 'confirmed', 'cancelled', 'expired')),
    order_id ident REFERENCES orders,
    CONSTRAINT confirmed_session_names_its_order CHECK (
        (status = 'confirmed') = (order_id IS NOT NULL))
);
CREATE UNIQUE INDEX one_open_checkout_session_per_customer ON checkout_sessions (customer_id)
WHERE status = 'open';

-- A gift has an order, and an access code a batch.
CREATE TABLE access_codes (
    id ident PRIMARY KEY,
    plan ident NOT NULL,
    terms jsonb NOT NULL,
    created_at timestamptz NOT NULL,
    code_hash bytea UNIQUE,
    order_id ident CONSTRAINT one_gift_per_order UNIQUE REFERENCES orders,
    buyer_id ident,
    batch_id ident,
    expires_at timestamptz,
    status text NOT NULL CHECK (status IN ('unclaimed', 'redeemed', 'revoked')),
    redeemed_by ident,
    redeemed_at timestamptz,
    CONSTRAINT code_has_one_origin CHECK ((order_id IS NULL) <> (batch_id IS NULL)),
    CONSTRAINT redeemed_code_names_who CHECK ((status = 'redeemed') = (redeemed_by IS NOT NULL))
);
CREATE INDEX ON access_codes (batch_id, id);
CREATE TRIGGER code_is_used_once BEFORE UPDATE ON access_codes
FOR EACH ROW WHEN (OLD.status <> 'unclaimed') EXECUTE FUNCTION refuse_change();

CREATE TABLE wrong_guesses (
    customer_id ident PRIMARY KEY,
    count bigint NOT NULL,
    until timestamptz NOT NULL
);

CREATE TABLE referral_program (
    id bigint PRIMARY KEY CONSTRAINT one_referral_program CHECK (id = 1),
    referrer_reward amounts NOT NULL,
    invitee_reward amounts NOT NULL,
    expires_in_days bigint CHECK (expires_in_days > 0)
);
INSERT INTO referral_program VALUES (1, '{}', '{}', NULL);

CREATE TABLE referrals (
    customer_id ident CONSTRAINT first_attribution_wins PRIMARY KEY,
    referrer_id ident NOT NULL CONSTRAINT nobody_refers_themselves CHECK (referrer_id <> customer_id),
    created_at timestamptz NOT NULL,
    status text NOT NULL CHECK (status IN ('waiting', 'rewarded', 'unrewarded', 'revoked')),
    -- The invitee's first order that a provider paid.
    order_id ident,
    -- The ledger transaction that credits both sides.
    reward_id ident,
    CONSTRAINT decided_referral_names_its_order CHECK ((status = 'waiting') = (order_id IS NULL))
) WITH (fillfactor = 35);  -- room for each row's one update, which then writes to no index
CREATE INDEX ON referrals (referrer_id, customer_id);

CREATE TABLE renewal_consents (
    id ident PRIMARY KEY,
    entitlement_id ident NOT NULL REFERENCES entitlements,
    customer_id ident NOT NULL,
    currency currency NOT NULL,
    max_price_minor amount NOT NULL,
    terms text NOT NULL,
    created_at timestamptz NOT NULL
);
CREATE INDEX ON renewal_consents (entitlement_id);
CALL only_grows('renewal_consents');

CREATE TABLE renewals (
    entitlement_id ident PRIMARY KEY REFERENCES entitlements,
    customer_id ident NOT NULL,
    enabled boolean NOT NULL,
    currency currency NOT NULL,
    -- Null if only the wallet pays.
    provider ident,
    max_price_minor amount NOT NULL,
    -- Part of the order's idempotency key, so that a cycle has one order.
    cycle bigint NOT NULL,
    order_id ident REFERENCES orders,
    -- The charge that the provider has not answered yet. No other is tried meanwhile.
    payment_id ident,
    failures bigint NOT NULL,
    retry_at timestamptz,
    cause text
);
CREATE INDEX ON renewals (customer_id);

CREATE FUNCTION require_renewal_consent() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM renewal_consents WHERE entitlement_id = NEW.entitlement_id) THEN
        PERFORM refuse('renewal_needs_consent', 'the customer has not agreed to renewal');
    END IF;
    IF NEW.provider IS NOT NULL THEN
        PERFORM require_recurring(NEW.customer_id, NEW.provider);
    END IF;
    RETURN NULL;
END $$;
CREATE TRIGGER renewal_starts_with_consent AFTER INSERT ON renewals
FOR EACH ROW WHEN (NEW.enabled) EXECUTE FUNCTION require_renewal_consent();
CREATE TRIGGER renewal_resumes_with_consent AFTER UPDATE ON renewals FOR EACH ROW
WHEN (NEW.enabled AND (NOT OLD.enabled OR NEW.provider IS DISTINCT FROM OLD.provider))
EXECUTE FUNCTION require_renewal_consent();

-- What `ledgerhook import` has brought in, so that running it again adds nothing.
CREATE TABLE imported_items (
    id ident PRIMARY KEY,
    customer_id ident NOT NULL,
    summary text NOT NULL,
    created_at timestamptz NOT NULL
);
CALL only_grows('imported_items');
