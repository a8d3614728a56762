"""Refunds and payment reversals."""
