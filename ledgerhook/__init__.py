"""Ledgerhook: a self-hosted payment processor."""
