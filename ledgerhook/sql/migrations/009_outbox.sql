-- What services and operators are told, written in the transaction that caused it.

CREATE TABLE events (
    -- The sequence caches nothing, so ids are drawn in time order: readers rely on that.
    id bigint GENERATED ALWAYS AS IDENTITY (CACHE 1) PRIMARY KEY,
    type ident NOT NULL,
    subject_id ident NOT NULL,
    data text NOT NULL,  -- JSON, which is sent as it is stored
    created_at timestamptz NOT NULL
);
CREATE INDEX ON events (subject_id);
CREATE INDEX events_of_rare_types ON events (type, id) WHERE type NOT IN (
    'order.created', 'order.paid', 'order.fulfilled', 'wallet.credited', 'wallet.debited',
    'entitlement.started', 'referral.rewarded');

-- An event's public id holds its position, so it is found without an index of its own, and its
-- time, so that a restored database, which uses positions again, gives no id twice.
CREATE VIEW published_events AS
SELECT type, subject_id, data, created_at, id,
       'evt_' || lpad(to_hex((extract(epoch FROM created_at) * 1000000)::bigint), 14, '0')
              || lpad(to_hex(id), 12, '0') COLLATE "C" AS event_id
FROM events;

CREATE FUNCTION position_of(event_id text) RETURNS bigint LANGUAGE sql IMMUTABLE
RETURN CASE WHEN event_id ~ '^evt_[0-9a-f]{26}$' THEN ('x' || right(event_id, 12))::bit(48)::bigint END;

CREATE TABLE notices (
    id bigint GENERATED ALWAYS AS IDENTITY (CACHE 1) PRIMARY KEY,
    kind text NOT NULL CHECK (kind IN ('settlement', 'case', 'failure')),
    subject_id ident NOT NULL,
    label text NOT NULL,
    amount_minor amount,
    currency currency,
    created_at timestamptz NOT NULL
);

-- Named places in `events`: how far fulfillment has read, and how far retention has deleted.
CREATE TABLE event_marks (
    name ident PRIMARY KEY CHECK (name IN ('fulfillment', 'purged')),
    position bigint NOT NULL
);

CREATE TABLE endpoints (
    name ident PRIMARY KEY,
    url bytea NOT NULL,
    secret bytea NOT NULL,
    event_types jsonb NOT NULL,
    fulfills boolean NOT NULL,
    enabled boolean NOT NULL,
    updated_at timestamptz NOT NULL,
    -- Each event up to this one has had its delivery queued, if the endpoint subscribes to it.
    position bigint NOT NULL,
    old_secret bytea,
    old_secret_expires_at timestamptz
);
-- Two services never both hand out the goods.
CREATE UNIQUE INDEX one_endpoint_fulfills ON endpoints (fulfills) WHERE fulfills;

CREATE TABLE delivery_attempts (
    id ident PRIMARY KEY,
    endpoint ident NOT NULL,
    message_id ident NOT NULL,
    type ident NOT NULL,
    number bigint NOT NULL,
    http_status bigint,
    error text,
    duration_ms bigint NOT NULL,
    created_at timestamptz NOT NULL
);
CREATE INDEX ON delivery_attempts (message_id);
CREATE INDEX failed_attempts ON delivery_attempts (id) WHERE error IS NOT NULL;

CREATE TABLE fulfillment_outcomes (
    id ident PRIMARY KEY,
    fulfillment_id ident NOT NULL REFERENCES fulfillments,
    outcome text NOT NULL CHECK (outcome IN ('acknowledged', 'undeliverable')),
    reported_by text NOT NULL,
    reason text,
    created_at timestamptz NOT NULL,
    -- An order is fulfilled once, and returned as undeliverable once.
    CONSTRAINT each_outcome_once UNIQUE (fulfillment_id, outcome)
);
CREATE INDEX undeliverable ON fulfillment_outcomes (fulfillment_id) WHERE outcome = 'undeliverable';
CALL only_grows('fulfillment_outcomes');

CREATE TABLE notice_channels (
    name ident PRIMARY KEY,
    kind text NOT NULL CHECK (kind IN ('slack', 'telegram')),
    url bytea NOT NULL,
    chat_id text,
    notices jsonb NOT NULL,
    updated_at timestamptz NOT NULL,
    -- The notices after `sent_through`, up to `due_through`, make the next message.
    sent_through bigint NOT NULL,
    due_through bigint NOT NULL
);
