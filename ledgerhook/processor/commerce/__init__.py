"""Subscription commerce features. Each extends the write path through hooks."""
