-- name: begin_claim
-- Opens a transaction that calls `require_durable_commit` only if it finds work.
-- The write path only looks rows up by key. The planner settings force index scans even on tables
-- that were empty or never analysed when a statement was first planned. The idle timeout releases
-- the locks of a hung process. All settings are LOCAL, so a pooler in transaction mode can share
-- the connection.
BEGIN ISOLATION LEVEL READ COMMITTED;
SET LOCAL idle_in_transaction_session_timeout = '10s';
SET LOCAL lock_timeout = '5s';
SET LOCAL plan_cache_mode = force_generic_plan;
SET LOCAL enable_seqscan = off;
SET LOCAL enable_bitmapscan = off;
SET LOCAL enable_hashjoin = off;
SET LOCAL enable_mergejoin = off

-- name: begin_write
-- Follows `begin_claim`.
SELECT require_durable_commit()

-- name: begin_long_write
-- For bulk writes, with no planner restrictions.
BEGIN ISOLATION LEVEL READ COMMITTED;
SET LOCAL idle_in_transaction_session_timeout = '10s';
SET LOCAL lock_timeout = 0;
SET LOCAL plan_cache_mode = force_custom_plan;
SELECT require_durable_commit()

-- name: begin_lookup
-- One snapshot, read by key.
BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY;
SET LOCAL idle_in_transaction_session_timeout = '10s';
SET LOCAL lock_timeout = 0;
SET LOCAL enable_seqscan = off

-- name: begin_report
-- One snapshot, with plans specific to the parameter values. An export is idle while its reader is.
BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY;
SET LOCAL idle_in_transaction_session_timeout = '1h';
SET LOCAL lock_timeout = 0;
SET LOCAL plan_cache_mode = force_custom_plan

-- name: override_defaults
-- Follows each `begin_*` query. The client limits the duration of a statement itself.
-- `transaction_timeout` exists from PostgreSQL 17 on.
SET LOCAL statement_timeout = 0;
SET LOCAL TimeZone = 'UTC';
SET LOCAL DateStyle = 'ISO, MDY';
SET LOCAL jit = off;
SELECT set_config('transaction_timeout', '0', true)
WHERE current_setting('transaction_timeout', true) <> '0'

-- name: wait_for_replication
SELECT require_durable_commit()
WHERE current_setting('synchronous_standby_names') <> '' AND NOT pg_is_in_recovery()

-- name: allocate_disk_space
-- The rows exceed `work_mem`, so they go to a temporary file. A write to a table could reuse free
-- space in a page, and succeed on a full disk.
SET LOCAL work_mem = '64kB';
SELECT count(*) FROM generate_series(1, 5000)

-- name: inspect_sessions
-- No timeout of PostgreSQL's ends an active session that waits for its client. One is terminated if
-- its statement is $3 seconds old and it was also waiting at the previous check ($2), since a slow
-- statement can wait briefly. A read that waits to send is spared: it blocks no writer, and an export
-- waits for its reader. PgBouncer can append " - host" to the application name.
WITH sessions AS (SELECT * FROM pg_stat_activity WHERE datname = current_database()),
stalled_sessions AS MATERIALIZED (
    SELECT pid, state_change FROM sessions
    WHERE usename = session_user AND split_part(application_name, ' - ', 1) = $1 AND state = 'active'
      AND (wait_event = 'ClientRead' OR wait_event = 'ClientWrite' AND backend_xid IS NOT NULL)
)
SELECT ARRAY(SELECT pid FROM sessions),
       ARRAY(SELECT pid FROM stalled_sessions),
       ARRAY(SELECT pid FROM stalled_sessions
             WHERE CASE WHEN pid = ANY($2::int[]) AND state_change < now() - make_interval(secs => $3)
                        THEN pg_terminate_backend(pid) END),
       pg_is_in_recovery(),
       current_setting('synchronous_standby_names') <> ''

-- name: configure_range_joins
-- For joining ranges of recent ids. The planner's statistics predate those rows, so it would
-- underestimate each range and choose a nested loop that rescans one for every row of the other.
SET LOCAL enable_nestloop = off

-- name: try_locks
-- `names` is a query that selects the lock names.
SELECT name, pg_try_advisory_xact_lock(hashtextextended(name, 0)) FROM ({names}) requested(name)

-- name: list_table_writers
SELECT virtualtransaction
FROM pg_locks
WHERE relation = $1::text::regclass
  AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
  AND mode = 'RowExclusiveLock'

-- name: begin_migration
-- Other queries queue behind a statement that waits for a table lock, so `lock_timeout` is short.
-- `require_durable_commit` may not exist yet.
BEGIN ISOLATION LEVEL READ COMMITTED;
SET LOCAL lock_timeout = '250ms';
SET LOCAL idle_in_transaction_session_timeout = '10s';
SELECT set_config('synchronous_commit', 'on', true)
WHERE current_setting('synchronous_commit') <> 'remote_apply'

-- name: try_migration_lock
SELECT pg_try_advisory_xact_lock(hashtextextended('migrate', 0))

-- name: disable_idle_timeout
SET LOCAL idle_in_transaction_session_timeout = 0

-- name: disable_session_timeouts
SELECT set_config(name, '0', false) FROM pg_settings
WHERE name IN ('lock_timeout', 'statement_timeout', 'transaction_timeout')

-- name: reset_session_timeouts
SELECT set_config(name, reset_val, false) FROM pg_settings
WHERE name IN ('lock_timeout', 'statement_timeout', 'transaction_timeout')

-- name: is_index_invalid
SELECT NOT indisvalid FROM pg_index WHERE indexrelid = to_regclass($1)

-- name: prepare_migrations
-- Checksums have a table of their own, because adding a column would wait for a running backup.
-- The first release recorded none, so those of its files are given here.
CREATE TABLE IF NOT EXISTS schema_migrations (
    name text PRIMARY KEY,
    applied_at timestamptz NOT NULL DEFAULT now()
);
CREATE TABLE IF NOT EXISTS migration_checksums (name text PRIMARY KEY, checksum text NOT NULL);
INSERT INTO migration_checksums VALUES
    ('001_base', '2754ad743f557f58f728109fe47f13668f2b45b8f4782c82c632d8dd4125a1a5'),
    ('002_ledger', '3158fb4ffa767bc4b49cf0b889b2746e4fc74ead334d49e26f215f735101fa28'),
    ('003_orders', '9939a7f153a22e6abdb0417dd2a1dec3c04720f3dd225314e89bf89b4cbe9c6b'),
    ('004_payments', '71e45958f05d9b7eb93613eb5570bca13f2071dba8898d89d3d93a8c69d5235e'),
    ('005_recurring', '43631e3ba2e84b5d41692bc9dc301df81bf06c255dd8fe00ce53959b24c3ce1a'),
    ('006_wallets', 'f032332ad92501d655aa2926b4b88867254fb93dc13a17089ac0ad7aae783fed'),
    ('007_cases', '3ca403d8b864d6f71c3be7f451ffcfd68fcb052ec387f4611eb96466a742554c'),
    ('008_returns', 'a0b20e273e50388625db57e4851e8aadf42c9a0b51861f2ba1a8ed1cef690e80'),
    ('009_outbox', 'ff59d59dad575617c94756cf226a5a8e634ebfa8f0d9897401907e2a7199b034'),
    ('010_commerce', '1da27e1d9948167f4598cb2d1363e53f2b67d068460fb4fefc8b212b305060ba'),
    ('011_buying', 'bc35c3dcbf4a94319f706a870e68d68e17bf340e38000611ef2a60053fa7f924'),
    ('012_funds', 'caba4eaeb2e186a4efce04184bf15b408e7a24017c7729e82d84dd7a5754a6e0'),
    ('013_operations', '7631b0fc6926699d3486370c112b94e2ae1023a418877c65c2b1c54746782914'),
    ('014_console', 'be215d803f355fa17c14b3fa288d5b220fd4ffa21469bacee56a6cff045ddd7e')
ON CONFLICT DO NOTHING

-- name: list_applied_migrations
SELECT name FROM schema_migrations

-- name: list_migration_checksums
SELECT name, checksum FROM schema_migrations LEFT JOIN migration_checksums USING (name)

-- name: record_migration
WITH inserted_migration AS (INSERT INTO schema_migrations (name) VALUES ($1))
INSERT INTO migration_checksums VALUES ($1, $2) ON CONFLICT DO NOTHING

-- name: get_encoding
SELECT current_setting('server_encoding'), to_regclass('installation') IS NOT NULL

-- name: insert_mode
INSERT INTO installation (mode) VALUES ($1) ON CONFLICT DO NOTHING

-- name: get_mode
SELECT mode FROM installation
