-- What the console keeps: who is signed in, and the figures behind its charts.

CREATE TABLE console_sessions (
    -- A hash of the cookie, so that a copy of this table signs nobody in.
    id ident PRIMARY KEY,
    api_key_id ident NOT NULL REFERENCES api_keys,
    expires_at timestamptz NOT NULL
);

-- Reports of received money, counted by the hour. A cache: empty both tables and it is rebuilt.
CREATE TABLE payment_hours (
    hour timestamptz,
    classification ident,
    currency currency,
    payments bigint NOT NULL,
    amount_minor numeric NOT NULL,
    PRIMARY KEY (hour, classification, currency)
);
CREATE TABLE payment_hours_progress (
    id bigint PRIMARY KEY DEFAULT 1 CHECK (id = 1),
    counted_before timestamptz NOT NULL
);
-- A block-range index has no entry per row, so settlement does not pay for it.
CREATE INDEX ON payment_events USING brin (created_at) WITH (autosummarize = on);

-- What people did would otherwise be lost among the calls that every sale makes.
CREATE FUNCTION is_routine(action ident) RETURNS boolean LANGUAGE sql IMMUTABLE
RETURN action IN ('create_order', 'create_payment', 'claim_fulfillments', 'acknowledge_fulfillment');
CREATE INDEX ON audit_log (id) WHERE NOT is_routine(action);
