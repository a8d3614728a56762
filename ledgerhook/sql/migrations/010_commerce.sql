-- The catalog, subscriptions and promotions.

-- Whole minor units by currency, such as {"EUR": 900}.
CREATE DOMAIN amounts AS jsonb CHECK (
    jsonb_typeof(VALUE) = 'object' AND NOT VALUE @? 'strict $.keyvalue() ? (
        !(@.key like_regex "^[A-Z]{3}$") || @.value.type() != "number"
        || @.value < 0 || @.value.floor() != @.value)');

-- Plans and add-ons. The highest version of a code is the one on offer.
CREATE TABLE catalog_versions (
    id ident PRIMARY KEY,
    kind ident NOT NULL CHECK (kind IN ('plan', 'addon')),
    code ident NOT NULL,
    version bigint NOT NULL,
    created_at timestamptz NOT NULL,
    name text,
    prices amounts NOT NULL,
    period_days bigint NOT NULL CHECK (period_days > 0),
    limits jsonb NOT NULL,
    on_sale boolean NOT NULL,
    trial_days bigint CHECK (trial_days > 0),
    max_per_customer bigint,
    proration text CHECK (proration IN ('none', 'seconds', 'days')),
    plans jsonb,
    CONSTRAINT one_row_per_version UNIQUE (kind, code, version)
);
CALL only_grows('catalog_versions');

CREATE TABLE subscription_limit (
    id bigint PRIMARY KEY CONSTRAINT one_subscription_limit CHECK (id = 1),
    max_per_customer bigint
);
INSERT INTO subscription_limit VALUES (1, 1);

CREATE TABLE entitlements (
    id ident PRIMARY KEY,
    customer_id ident NOT NULL,
    -- The plan last chosen, which an extension buys.
    plan ident NOT NULL,
    status ident NOT NULL CHECK (status IN ('active', 'ended', 'revoked')),
    starts_at timestamptz NOT NULL,
    ends_at timestamptz NOT NULL,
    -- When there is next something to announce.
    due_at timestamptz,
    warned boolean NOT NULL,
    -- The running period and those to come, back to back; and the add-ons that are running.
    schedule jsonb NOT NULL,
    capacity jsonb NOT NULL,
    CONSTRAINT active_entitlement_comes_due CHECK ((status = 'active') = (due_at IS NOT NULL))
);
CREATE INDEX ON entitlements (customer_id);
CREATE INDEX entitlements_due ON entitlements (due_at) WHERE due_at IS NOT NULL;
CREATE INDEX entitlements_revoked ON entitlements (id) WHERE status = 'revoked';
CREATE TRIGGER entitlements_are_kept BEFORE DELETE OR TRUNCATE ON entitlements
FOR EACH STATEMENT EXECUTE FUNCTION refuse_change();

CREATE TABLE entitlement_changes (
    id ident NOT NULL,
    entitlement_id ident NOT NULL,
    customer_id ident NOT NULL,
    action text NOT NULL CHECK (
        action IN ('started', 'extended', 'changed', 'shortened', 'ended', 'revoked')),
    plan ident NOT NULL,
    ends_at timestamptz NOT NULL,
    order_id ident,
    reason text,
    created_at timestamptz NOT NULL,
    PRIMARY KEY (entitlement_id, id)
);
-- An order buys one version of one plan or add-on, and that is applied at most once.
CREATE UNIQUE INDEX order_applies_once ON entitlement_changes (order_id)
WHERE order_id IS NOT NULL AND action IN ('started', 'extended', 'changed');
CALL only_grows('entitlement_changes');

CREATE TABLE trials (
    customer_id ident CONSTRAINT one_trial_per_customer PRIMARY KEY,
    -- Null for one that was used before the shop moved in.
    order_id ident REFERENCES orders,
    created_at timestamptz NOT NULL
);
CALL only_grows('trials');

CREATE TABLE promotions (
    code ident PRIMARY KEY,
    percent_bps bigint CHECK (percent_bps BETWEEN 1 AND 10000),
    amount_minor amount,
    currency currency,
    max_redemptions bigint,
    max_per_customer bigint,
    starts_at timestamptz,
    ends_at timestamptz,
    scope text NOT NULL CHECK (scope IN ('all', 'plans', 'goods')),
    plans jsonb,
    active boolean NOT NULL,
    CONSTRAINT percent_or_amount CHECK (
        (percent_bps IS NULL) <> (amount_minor IS NULL)
        AND (amount_minor IS NULL OR currency IS NOT NULL))
);
