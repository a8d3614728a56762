-- Null for a 0.1.0 worker.
ALTER TABLE workers ADD version text, ADD current_work jsonb;

-- The parent span of each job and event. Empty unless tracing is on, so that their rows do not grow.
CREATE TABLE trace_contexts (
    id ident PRIMARY KEY,
    headers jsonb NOT NULL,
    retain_until timestamptz NOT NULL
);
CREATE INDEX trace_contexts_by_expiry ON trace_contexts (retain_until);

-- Null for an older dead letter. A trigger sets it, so that no other write of a job has to.
ALTER TABLE jobs ADD dead_lettered_at timestamptz;

CREATE FUNCTION set_dead_lettered_at() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    UPDATE jobs SET dead_lettered_at = now() WHERE id = NEW.id;
    RETURN NULL;
END $$;

CREATE TRIGGER set_dead_lettered_at AFTER UPDATE OF due_at ON jobs FOR EACH ROW
WHEN (NEW.due_at IS NULL AND OLD.due_at IS NOT NULL) EXECUTE FUNCTION set_dead_lettered_at();
