-- A fee has its own currency, and the provider can correct it.

-- The `currency` domain has a constraint, so adding a column of it would rewrite the table.
-- `fee_currency` is null where there is no fee, or 0.1.0 posted it: the ledger then has its currency.
ALTER TABLE payment_intents
    ADD fee_currency text COLLATE "C",
    ADD fee_reported_at timestamptz,
    ADD fee_received_at timestamptz,
    ADD fee_correction_count bigint NOT NULL DEFAULT 0,
    ADD CONSTRAINT fee_currency_is_a_code CHECK (fee_currency ~ '^[A-Z]{3}$') NOT VALID;

ALTER TABLE disputes
    ADD fee_currency text COLLATE "C",
    ADD fee_reported_at timestamptz,
    ADD CONSTRAINT fee_currency_is_a_code CHECK (fee_currency ~ '^[A-Z]{3}$') NOT VALID;
