"""Limits the calls to each provider and endpoint, across all processes."""
