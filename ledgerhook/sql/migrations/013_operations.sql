-- What an operator sees of the installation itself. Nothing here bears on money.

-- Each worker process refreshes its row every few seconds.
CREATE TABLE workers (
    id ident PRIMARY KEY,
    host text NOT NULL,
    pid bigint NOT NULL,
    queues text[] NOT NULL,
    started_at timestamptz NOT NULL,
    seen_at timestamptz NOT NULL
);

-- The last run of `verify` over recent rows, and the last over all.
CREATE TABLE verify_runs (
    scope ident PRIMARY KEY CHECK (scope IN ('recent', 'full')),
    started_at timestamptz NOT NULL,
    finished_at timestamptz NOT NULL,
    broken jsonb NOT NULL
);
