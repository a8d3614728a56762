"""PostgreSQL access and the single write path: lock, load, execute, write."""
