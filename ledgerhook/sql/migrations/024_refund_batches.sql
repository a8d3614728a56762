-- Refund batches, and the caller's own id for an order.

CREATE TABLE refund_batches (
    -- Derived from the Idempotency-Key, so the primary key rejects a second submission.
    id ident PRIMARY KEY,
    body_hash bytea NOT NULL,
    reason text NOT NULL,
    status ident NOT NULL CHECK (status IN ('running', 'cancelling', 'completed', 'cancelled')),
    created_at timestamptz NOT NULL,
    cancel_reason text,
    finished_at timestamptz
);

CREATE TABLE refund_batch_items (
    -- The batch's id, a colon and the zero-padded `number`, so a batch is one range of this key.
    id ident PRIMARY KEY,
    number bigint NOT NULL,
    target_field text NOT NULL,
    target ident NOT NULL,
    requested_minor amount,
    state ident NOT NULL CHECK (state IN ('queued', 'skipped', 'cancelled', 'created')),
    order_id ident,
    payment_id ident,
    currency currency,
    amount_minor amount NOT NULL,
    wallet_minor amount NOT NULL,
    cause text,
    detail text,
    refund_id ident
);
CREATE INDEX queued_refund_batch_items ON refund_batch_items (id) WHERE state = 'queued';

ALTER TABLE orders ADD COLUMN reference ident;
