-- A fulfillment's id derives from its order, so it does not sort by time.
CREATE INDEX CONCURRENTLY IF NOT EXISTS fulfillments_by_time ON fulfillments (created_at)
