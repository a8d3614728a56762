-- Not unique, so that an event's id can never reject the settlement that emits it.
CREATE INDEX CONCURRENTLY IF NOT EXISTS events_by_derived_id ON events (derived_id)
WHERE derived_id IS NOT NULL
