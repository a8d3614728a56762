-- Detection of a restore or a failover, and recovery of what its lost interval did at providers.

-- Where and when the database was last seen. A backup carries these values with it.
CREATE TABLE database_marker (
    id bigint PRIMARY KEY DEFAULT 1 CONSTRAINT one_database_marker CHECK (id = 1),
    -- Null until the first heartbeat.
    object_ids text,
    server_started_at timestamptz,
    seen_at timestamptz NOT NULL,
    -- When a database with providers was upgraded from 0.1.0, whose ids carry no identity.
    upgraded_at timestamptz
);
INSERT INTO database_marker (seen_at, upgraded_at)
SELECT least(now(), coalesce((SELECT max(finished_at) FROM upkeep_runs),
                             (SELECT min(applied_at) FROM schema_migrations))),
       (SELECT now() FROM providers LIMIT 1);

-- Each interval in which commits may have been lost.
CREATE TABLE restores (
    id ident PRIMARY KEY,
    lost_since timestamptz NOT NULL,
    detected_at timestamptz NOT NULL,
    -- False if a restart or idle workers would look the same.
    confirmed boolean NOT NULL,
    recovered_providers jsonb NOT NULL DEFAULT '[]',
    finished_at timestamptz
);
CREATE INDEX ON restores (detected_at);

-- `pg_restore` and a database copy assign new object ids. A disk snapshot, a point-in-time recovery
-- and a failover keep them, but none keeps the server process. A snapshot of a machine's memory
-- keeps that too, and leaves a gap in the heartbeats.
CREATE VIEW database_changes AS
SELECT present.*, marker.seen_at,
       coalesce(marker.object_ids <> present.object_ids, false) AS is_copy,
       CASE WHEN marker.object_ids IS NULL THEN EXISTS (SELECT FROM payment_intents)
            ELSE (marker.object_ids <> present.object_ids
                  OR marker.server_started_at <> present.server_started_at
                  OR marker.seen_at < now() - interval '5 minutes')
                 AND EXISTS (SELECT FROM providers)
       END AS may_be_restored
FROM database_marker marker,
     (SELECT oid || ':' || 'database_marker'::regclass::oid AS object_ids,
             pg_postmaster_start_time() AS server_started_at
      FROM pg_database WHERE datname = current_database()) present;

-- Includes a restore that no heartbeat has recorded yet, so that nothing is sent before the first.
CREATE VIEW recent_restores AS
SELECT *, 1::bigint AS installation_id FROM restores
WHERE detected_at > now() - interval '30 days' OR finished_at IS NULL
UNION ALL
SELECT 'unrecorded'::ident, seen_at, now(), is_copy, '[]', NULL, 1
FROM database_changes WHERE may_be_restored;

-- A payment that this installation started, and that only the provider still knows.
CREATE TABLE lost_payments (
    id ident PRIMARY KEY,
    provider ident NOT NULL,
    provider_reference ident NOT NULL,
    identity ident NOT NULL,
    status text NOT NULL CHECK (status IN ('pending', 'failed', 'succeeded')),
    method_identity ident,
    currency currency,
    movements jsonb NOT NULL,
    held_minor amount NOT NULL,
    fees jsonb NOT NULL,
    revision bigint NOT NULL,
    released boolean NOT NULL
);
CREATE INDEX ON lost_payments (identity);
CREATE INDEX ON lost_payments (method_identity);

-- The first send of an off-session charge.
CREATE TABLE sent_charges (
    payment_id ident PRIMARY KEY REFERENCES payment_intents,
    customer_id ident NOT NULL,
    provider_key ident NOT NULL,
    first_sent_at timestamptz NOT NULL
);

-- The idempotency key of the first send. Null for a refund that 0.1.0 sent, under its id.
ALTER TABLE refunds ADD provider_key ident;

-- A 0.1.0 worker resends a request under the row's id, so no other key is used while one runs.
ALTER TABLE workers ADD derives_keys boolean NOT NULL DEFAULT false;
CREATE VIEW upgrade_state AS
SELECT id, upgraded_at,
       EXISTS (SELECT FROM workers WHERE NOT derives_keys AND seen_at > now() - interval '1 minute')
           AS has_legacy_workers
FROM database_marker;
