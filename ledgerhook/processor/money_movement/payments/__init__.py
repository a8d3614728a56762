"""Payments at a provider, and the effect of their updates on orders."""
