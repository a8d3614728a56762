CREATE INDEX CONCURRENTLY IF NOT EXISTS credits_in_spending_order
ON wallet_credits (customer_id, currency, promotional, expires_at, id) WHERE free_minor > 0;
