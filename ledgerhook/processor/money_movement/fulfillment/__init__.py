"""Fulfillment: ensuring that a service delivers each paid order."""
