CREATE UNIQUE INDEX CONCURRENTLY IF NOT EXISTS one_order_per_reference ON orders (reference)
WHERE reference IS NOT NULL
