CREATE INDEX CONCURRENTLY IF NOT EXISTS draws_by_credit ON wallet_draws (credit_id);
