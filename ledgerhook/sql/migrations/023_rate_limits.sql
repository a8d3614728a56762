-- The token bucket of each provider and endpoint. Unlogged, so that a write waits for no disk and
-- no standby; after a crash or a failover the rates are learned again.
CREATE UNLOGGED TABLE rate_limit_buckets (
    key ident PRIMARY KEY,
    version bigint NOT NULL,
    state text NOT NULL
) WITH (fillfactor = 20);

ALTER TABLE providers
    ADD rate_limit_per_second float8 CHECK (rate_limit_per_second > 0),
    ADD max_concurrency bigint CHECK (max_concurrency > 0);

-- When a job that is now in a call or in back-off first became due.
ALTER TABLE jobs ADD unfinished_since timestamptz;
