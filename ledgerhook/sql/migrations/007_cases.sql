-- Everything that needs a person.

CREATE TABLE cases (
    id ident PRIMARY KEY,
    type ident NOT NULL,
    subject_id ident NOT NULL,
    status ident NOT NULL CHECK (status IN ('open', 'resolved')),
    summary text NOT NULL,
    evidence jsonb NOT NULL,
    created_at timestamptz NOT NULL,
    customer_id ident,
    order_id ident REFERENCES orders,
    payment_id ident REFERENCES payment_intents,
    currency currency,
    -- The case's share of the `unapplied` account, including refunds of it in flight.
    amount_minor amount NOT NULL DEFAULT 0,
    resolution text,
    note text,
    resolved_at timestamptz,
    -- The same trouble reported twice is one case.
    CONSTRAINT one_case_per_subject UNIQUE (subject_id, type),
    CONSTRAINT resolved_case_holds_no_money CHECK (status = 'open' OR amount_minor = 0)
);
CREATE INDEX ON cases (status, id);
CREATE INDEX ON cases (payment_id);
CREATE INDEX ON cases (customer_id, id);

-- What happens unattended to unapplied money of a class. Without a row, it is held.
CREATE TABLE case_policies (
    type ident PRIMARY KEY,
    policy text NOT NULL CHECK (policy IN ('hold', 'credit_wallet', 'refund'))
);
