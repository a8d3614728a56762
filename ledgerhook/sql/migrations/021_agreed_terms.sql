-- The catalog version that a customer agreed to. In a row that 0.1.0 wrote it is null, and is
-- derived from the time of the agreement. Catalog versions are never deleted.

ALTER TABLE carts ADD COLUMN catalog_version_id text;
ALTER TABLE checkout_sessions ADD COLUMN catalog_version_id text;

ALTER TABLE renewals
    ADD COLUMN catalog_version_id text,
    -- Whether the caller chose `max_price_minor`. If not, it was the plan's price.
    ADD COLUMN max_price_chosen boolean NOT NULL DEFAULT false,
    ADD COLUMN receipt bytea,
    -- Set when the retries are exhausted: until then, saving a payment method resumes the renewal.
    ADD COLUMN resumable_until timestamptz;
