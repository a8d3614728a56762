"""Refund batches: many ordinary refunds from one request."""
