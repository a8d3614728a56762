-- Event ids that are the same after a restore, and idempotency keys that never expire.

-- Null if the event has no business identity. Its id then holds its time and its position.
ALTER TABLE events ADD COLUMN derived_id ident;

CREATE OR REPLACE VIEW published_events AS
SELECT type, subject_id, data, created_at, id,
       coalesce(
           derived_id::text,
           'evt_' || lpad(to_hex((extract(epoch FROM created_at) * 1000000)::bigint), 14, '0')
                  || lpad(to_hex(id), 12, '0')) COLLATE "C" AS event_id
FROM events;

CREATE OR REPLACE FUNCTION position_of(event_id text) RETURNS bigint LANGUAGE plpgsql STABLE
SET enable_seqscan = off SET jit = off AS $$
BEGIN
    IF starts_with(event_id, 'evt_d') THEN
        RETURN (SELECT id FROM events WHERE derived_id = event_id COLLATE "C" LIMIT 1);
    ELSIF event_id ~ '^evt_[0-9a-f]{26}$' THEN
        RETURN ('x' || right(event_id, 12))::bit(48)::bigint;
    END IF;
    RETURN NULL;
END $$;

-- The time of the last purged event, which the feed's cursor for that position holds.
ALTER TABLE event_marks ADD COLUMN created_at timestamptz;

-- Retention clears these two columns and keeps the key.
ALTER TABLE api_answers ALTER answer DROP NOT NULL, ALTER retain_until DROP NOT NULL;
