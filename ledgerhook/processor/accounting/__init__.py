"""Ledger corrections and exports."""
