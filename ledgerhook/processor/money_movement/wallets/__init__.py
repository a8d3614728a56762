"""Customers' wallets."""
