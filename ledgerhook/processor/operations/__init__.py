"""Operational features: status, metrics, maintenance, search and key management."""
