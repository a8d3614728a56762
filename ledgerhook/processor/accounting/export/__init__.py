"""Ledger export for accounting tools."""
