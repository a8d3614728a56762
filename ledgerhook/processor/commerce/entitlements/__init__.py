"""Entitlements: the plan, limits and periods of a customer's subscriptions."""
