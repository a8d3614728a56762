"""Job queues stored as rows, with claims, leases, backoff and dead letters."""
