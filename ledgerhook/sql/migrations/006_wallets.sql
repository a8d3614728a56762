-- What a wallet's balance is made of. Whatever no row here accounts for is plain cash.

-- Credit that is promotional, expires, or both.
CREATE TABLE wallet_credits (
    id ident PRIMARY KEY,
    customer_id ident NOT NULL,
    currency currency NOT NULL,
    promotional boolean NOT NULL,
    expires_at timestamptz,
    -- Neither spent, held nor written off.
    free_minor amount NOT NULL
);
CREATE INDEX ON wallet_credits (customer_id, currency) WHERE free_minor > 0;
CREATE INDEX credits_to_expire ON wallet_credits (expires_at)
WHERE free_minor > 0 AND expires_at IS NOT NULL;

-- Which credit something took, so that giving it back restores its kind and expiry.
CREATE TABLE wallet_draws (
    id ident PRIMARY KEY,
    customer_id ident NOT NULL,
    taker_id ident NOT NULL,
    credit_id ident NOT NULL REFERENCES wallet_credits,
    amount_minor amount NOT NULL
);
CREATE INDEX ON wallet_draws (taker_id);

-- Holds other than the wallet parts of unpaid orders.
CREATE TABLE wallet_holds (
    id ident PRIMARY KEY,
    customer_id ident NOT NULL,
    currency currency NOT NULL,
    amount_minor amount NOT NULL
);
CREATE INDEX ON wallet_holds (customer_id, currency);

CREATE TABLE topup_limits (
    currency currency PRIMARY KEY,
    minimum_minor amount,
    maximum_minor amount,
    daily_minor amount
);
