-- PostgreSQL flushes and replicates a commit only if its transaction wrote WAL. Setting a sequence
-- writes WAL without a row lock or a dead row. The value is never read.
CREATE SEQUENCE commit_barrier;
GRANT UPDATE ON SEQUENCE commit_barrier TO PUBLIC;

-- Makes this transaction's commit wait until it is flushed and synchronously replicated. WAL is
-- sequential, so that includes every commit that the transaction has read, even if it changes no row.
CREATE FUNCTION require_durable_commit() RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    PERFORM setval('commit_barrier', 1),
            set_config('synchronous_commit', CASE current_setting('synchronous_commit')
                WHEN 'remote_apply' THEN 'remote_apply' ELSE 'on' END, true),
            -- A cancelled wait for replication is reported only by a warning.
            set_config('client_min_messages', 'warning', true);
    RETURN true;
END $$;
