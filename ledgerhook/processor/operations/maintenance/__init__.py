"""Data retention, and verification of the ledger's invariants."""
