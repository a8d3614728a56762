-- Money going back: refunds, disputes and withdrawals.

CREATE TABLE refunds (
    id ident PRIMARY KEY,
    order_id ident NOT NULL REFERENCES orders,
    -- Null for the part of an order that the wallet paid.
    payment_id ident REFERENCES payment_intents,
    customer_id ident NOT NULL,
    idempotency_key ident NOT NULL,
    destination text NOT NULL CHECK (destination IN ('provider', 'wallet')),
    status ident NOT NULL CONSTRAINT known_refund_status CHECK (
        status IN ('pending', 'unknown', 'succeeded', 'failed')),
    currency currency NOT NULL,
    amount_minor amount NOT NULL CHECK (amount_minor > 0),
    reason text NOT NULL,
    created_at timestamptz NOT NULL,
    provider_reference ident,
    first_sent_at timestamptz,
    finished_at timestamptz,
    -- Whether the status is the provider's word on this refund, which alone makes `failed` final.
    confirmed boolean NOT NULL DEFAULT false,
    failure_reason text,
    CONSTRAINT one_refund_per_key UNIQUE NULLS NOT DISTINCT (order_id, payment_id, idempotency_key),
    CONSTRAINT one_refund_per_reference UNIQUE (payment_id, provider_reference),
    CONSTRAINT wallet_part_returns_to_the_wallet CHECK (
        payment_id IS NOT NULL OR destination = 'wallet')
);
CREATE INDEX ON refunds (customer_id, id);
CREATE INDEX ON refunds (provider_reference) WHERE provider_reference IS NOT NULL;
CREATE INDEX ON refunds (status, id) WHERE status <> 'succeeded';

CREATE TABLE disputes (
    id ident PRIMARY KEY,
    payment_id ident NOT NULL REFERENCES payment_intents,
    order_id ident NOT NULL,
    customer_id ident NOT NULL,
    provider_reference ident NOT NULL,
    currency currency NOT NULL,
    amount_minor amount NOT NULL,
    created_at timestamptz NOT NULL,
    status ident NOT NULL CHECK (status IN ('inquiry', 'closed', 'open', 'won', 'lost')),
    -- This and the sums only move forward, so the order of the provider's reports does not matter.
    furthest_status text NOT NULL,
    withdrawn_minor amount NOT NULL,
    reinstated_minor amount NOT NULL CHECK (reinstated_minor <= withdrawn_minor),
    fee_minor amount NOT NULL,
    fee_returned_minor amount NOT NULL,
    revision bigint NOT NULL,
    CONSTRAINT one_dispute_per_reference UNIQUE (payment_id, provider_reference)
);
CREATE INDEX ON disputes (customer_id, id);
CREATE INDEX ON disputes (provider_reference);

-- Where the money that a provider took back came from, so that it can return there.
CREATE TABLE takebacks (
    payment_id ident PRIMARY KEY REFERENCES payment_intents,
    customer_id ident NOT NULL,
    case_minor amount NOT NULL,
    order_minor amount NOT NULL,
    wallet_minor amount NOT NULL,
    debt_minor amount NOT NULL,
    loss_minor amount NOT NULL
);
CREATE INDEX ON takebacks (customer_id) WHERE debt_minor > 0;

CREATE TABLE withdrawals (
    id ident PRIMARY KEY,
    customer_id ident NOT NULL,
    idempotency_key ident NOT NULL,
    currency currency NOT NULL,
    amount_minor amount NOT NULL CHECK (amount_minor > 0),
    status ident NOT NULL CHECK (status IN ('requested', 'paid', 'rejected')),
    created_at timestamptz NOT NULL,
    decided_at timestamptz,
    reason text,
    CONSTRAINT one_withdrawal_per_key UNIQUE (customer_id, idempotency_key)
);
CREATE INDEX ON withdrawals (status, id);
