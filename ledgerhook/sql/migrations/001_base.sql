-- Shared types, the installation, access and pending work.

-- Ids and names are compared byte by byte: faster than a locale, and the same on every host.
CREATE DOMAIN ident AS text COLLATE "C";
CREATE DOMAIN currency AS text COLLATE "C" CHECK (VALUE ~ '^[A-Z]{3}$');
CREATE DOMAIN amount AS bigint CHECK (VALUE >= 0);

CREATE FUNCTION refuse(rule text, message text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    RAISE check_violation USING MESSAGE = message, CONSTRAINT = rule;
END $$;

-- For triggers whose condition already says what is forbidden.
CREATE FUNCTION refuse_change() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM refuse(TG_NAME, format('%s on %s is refused by %s', TG_OP, TG_TABLE_NAME, TG_NAME));
    RETURN NULL;
END $$;

CREATE PROCEDURE only_grows(history regclass) LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE format(
        'CREATE TRIGGER only_grows BEFORE UPDATE OR DELETE OR TRUNCATE ON %s
         FOR EACH STATEMENT EXECUTE FUNCTION refuse_change()', history);
END $$;

-- A foreign key from a table that only grows, for the two that every settlement adds to.
-- PostgreSQL's own takes a query and a row lock for each row. This takes a query for each
-- statement, and no lock, because it also forbids deleting the parent's rows or changing their ids.
CREATE PROCEDURE refers_for_good(history regclass, reference name, parent regclass)
LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE format(
        'CREATE TRIGGER rows_stay BEFORE UPDATE OF id OR DELETE OR TRUNCATE ON %3$s
         FOR EACH STATEMENT EXECUTE FUNCTION refuse_change();
         CREATE TRIGGER parent_exists AFTER INSERT ON %1$s REFERENCING NEW TABLE AS added
         FOR EACH STATEMENT EXECUTE FUNCTION require_parent(%2$L, %3$L)', history, reference, parent);
END $$;

CREATE FUNCTION require_parent() RETURNS trigger LANGUAGE plpgsql
SET enable_seqscan = off SET jit = off AS $$
BEGIN
    EXECUTE format(
        'SELECT refuse($1, format($2, added.%1$I)) FROM added
         WHERE (SELECT 1 FROM %2$s parent WHERE parent.id = added.%1$I) IS NULL',
        TG_ARGV[0], TG_ARGV[1])
    USING TG_NAME::text, '%s is not in ' || TG_ARGV[1];
    RETURN NULL;
END $$;

CREATE TABLE installation (
    id bigint PRIMARY KEY DEFAULT 1 CONSTRAINT one_installation CHECK (id = 1),
    mode text NOT NULL CHECK (mode IN ('live', 'test')),
    maintenance boolean NOT NULL DEFAULT false
);
-- Test money never becomes real.
CREATE TRIGGER mode_is_for_good BEFORE UPDATE ON installation
FOR EACH ROW WHEN (OLD.mode <> NEW.mode) EXECUTE FUNCTION refuse_change();

CREATE TABLE api_keys (
    id ident PRIMARY KEY,
    name ident NOT NULL,
    secret_hash bytea NOT NULL UNIQUE,
    scopes jsonb NOT NULL
        CHECK (scopes <@ '["read", "orders", "refunds", "operator", "admin"]'),
    created_at timestamptz NOT NULL,
    revoked_at timestamptz
);
-- A name in the audit log means one key at a time.
CREATE UNIQUE INDEX one_live_key_per_name ON api_keys (name) WHERE revoked_at IS NULL;

CREATE TABLE audit_log (
    id ident PRIMARY KEY,
    created_at timestamptz NOT NULL,
    key_id ident,
    key_name ident NOT NULL,
    action ident NOT NULL,
    target text NOT NULL,
    subject_id ident,
    reason text
);
CREATE INDEX ON audit_log (subject_id);
CALL only_grows('audit_log');

-- The first answer to each Idempotency-Key.
CREATE TABLE api_answers (
    id ident PRIMARY KEY,
    body_hash bytea NOT NULL,
    answer bytea NOT NULL,
    retain_until timestamptz NOT NULL
);
CREATE INDEX ON api_answers (retain_until);

-- Every piece of pending work. A finished job is deleted; a parked one has no due time.
CREATE TABLE jobs (
    id ident PRIMARY KEY,
    queue ident NOT NULL,
    lane ident NOT NULL,
    subject_id ident NOT NULL,
    due_at timestamptz,
    attempts bigint NOT NULL DEFAULT 0,
    lease ident,
    waits_for ident,
    reason text
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 5000,
        autovacuum_vacuum_cost_delay = 0, vacuum_truncate = false);
CREATE INDEX jobs_due ON jobs (queue, lane, due_at) WHERE due_at IS NOT NULL;
CREATE INDEX jobs_parked ON jobs (queue, id) WHERE due_at IS NULL;
CREATE INDEX jobs_waiting ON jobs (waits_for) WHERE waits_for IS NOT NULL;

CREATE TABLE upkeep_runs (
    step ident PRIMARY KEY,
    finished_at timestamptz NOT NULL,
    handled bigint NOT NULL,
    error text
);
