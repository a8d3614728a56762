-- Providers, their webhooks and their payments.

CREATE TABLE providers (
    name ident PRIMARY KEY,
    kind text NOT NULL,
    credentials bytea NOT NULL,
    api_url text,
    settings jsonb NOT NULL,
    updated_at timestamptz NOT NULL,
    -- While set, no money is sent to the provider or asked of a saved method.
    paused boolean NOT NULL DEFAULT false
);

-- A webhook is pending while it has a job, so the usual one is written once and never updated.
CREATE TABLE provider_webhook_events (
    id ident PRIMARY KEY,
    provider ident NOT NULL,
    provider_event_id ident NOT NULL,
    type text NOT NULL,
    content_type text,
    user_agent text,
    body bytea NOT NULL,
    received_at timestamptz NOT NULL,
    retain_until timestamptz NOT NULL,
    ignored_reason text,
    CONSTRAINT one_row_per_event UNIQUE (provider_event_id, provider)
) WITH (toast_tuple_target = 8160);
CREATE INDEX ignored_webhooks ON provider_webhook_events (id) WHERE ignored_reason IS NOT NULL;
-- Ciphertext does not compress.
ALTER TABLE provider_webhook_events ALTER body SET STORAGE EXTERNAL;

-- A body may only be sealed again under another key: its first four bytes name the key, and its
-- length stays.
CREATE TRIGGER only_the_status_changes BEFORE UPDATE ON provider_webhook_events FOR EACH ROW
WHEN ((OLD.id, OLD.provider, OLD.provider_event_id, OLD.type, OLD.content_type, OLD.user_agent,
       OLD.received_at, OLD.retain_until) IS DISTINCT FROM
      (NEW.id, NEW.provider, NEW.provider_event_id, NEW.type, NEW.content_type, NEW.user_agent,
       NEW.received_at, NEW.retain_until)
      OR OLD.body <> NEW.body AND (substring(OLD.body FOR 4) = substring(NEW.body FOR 4)
                                   OR length(OLD.body) <> length(NEW.body)))
EXECUTE FUNCTION refuse_change();

-- One row is one payment at a provider. Pages keep room for a second version of each row, so that
-- an update which changes no indexed column writes to no index.
CREATE TABLE payment_intents (
    id ident PRIMARY KEY,
    order_id ident NOT NULL REFERENCES orders,
    customer_id ident NOT NULL,
    provider ident NOT NULL REFERENCES providers,
    idempotency_key ident NOT NULL,
    status text NOT NULL CONSTRAINT known_payment_status CHECK (
        status IN ('pending', 'authorized', 'failed', 'cancelled', 'succeeded')),
    -- As asked for, until money arrives; from then on, as it arrived.
    currency currency NOT NULL,
    amount_minor amount NOT NULL,
    created_at timestamptz NOT NULL,
    provider_reference ident,
    checkout_reference ident,
    checkout_url bytea,
    classification text,
    received_minor amount NOT NULL DEFAULT 0,
    received_at timestamptz,
    fee_minor amount NOT NULL DEFAULT 0,
    -- What became of the money. The provider decides the first three, which can exceed it.
    refunded_minor amount NOT NULL DEFAULT 0,
    disputed_minor amount NOT NULL DEFAULT 0,
    lost_minor amount NOT NULL DEFAULT 0,
    refunding_minor amount NOT NULL DEFAULT 0,
    credited_minor amount NOT NULL DEFAULT 0,
    written_off_minor amount NOT NULL DEFAULT 0,
    -- What only this provider says of a payment, such as the asset that really arrived.
    details jsonb,
    receipt bytea,
    -- The consent under which the payment saves its method or, if off-session, charges it.
    consent_id ident,
    off_session boolean NOT NULL DEFAULT false,
    CONSTRAINT one_payment_per_key UNIQUE (idempotency_key, provider),
    CONSTRAINT one_payment_per_reference UNIQUE (provider_reference, provider),
    CONSTRAINT succeeded_means_received CHECK ((status = 'succeeded') = (received_minor > 0)),
    CONSTRAINT kept_within_received CHECK (credited_minor + written_off_minor <= received_minor)
) WITH (fillfactor = 45);
CREATE INDEX ON payment_intents (order_id);
CREATE INDEX ON payment_intents (customer_id, id);
CREATE INDEX ON payment_intents (checkout_reference, provider) WHERE checkout_reference IS NOT NULL;

CREATE TABLE payment_events (
    payment_id ident NOT NULL,
    provider_event_id ident,
    type ident NOT NULL CONSTRAINT known_payment_event CHECK (type IN (
        'created', 'pending', 'authorized', 'failed', 'cancelled',
        'duplicate', 'mismatch', 'double_payment', 'underpayment', 'overpayment',
        'wallet_unavailable', 'unfulfillable', 'late', 'paid',
        'refund_requested', 'refund_pending', 'refund_succeeded', 'refund_failed',
        'dispute_inquiry', 'dispute_open', 'dispute_closed', 'dispute_won', 'dispute_lost')),
    amount_minor amount,
    currency currency,
    created_at timestamptz NOT NULL,
    position bigint GENERATED ALWAYS AS IDENTITY,
    CONSTRAINT one_row_per_payment_event UNIQUE NULLS NOT DISTINCT
        (payment_id, provider_event_id, type)
);
-- Finds payments by status or class. On `payment_intents`, it would make every settlement write to
-- all of that table's indexes.
CREATE INDEX rare_payment_events ON payment_events (type, payment_id)
WHERE type NOT IN ('created', 'pending', 'paid', 'duplicate');
CALL only_grows('payment_events');
CALL refers_for_good('payment_events', 'payment_id', 'payment_intents');

CREATE TABLE manual_decisions (
    payment_id ident CONSTRAINT one_decision_per_payment PRIMARY KEY REFERENCES payment_intents,
    customer_id ident NOT NULL,
    approved boolean NOT NULL,
    key_name text NOT NULL,
    reason text,
    created_at timestamptz NOT NULL
);
CALL only_grows('manual_decisions');

-- How far polling has got: through our payments, and through each provider's own list.
CREATE TABLE poll_cursors (
    name ident PRIMARY KEY,
    position ident NOT NULL
);
