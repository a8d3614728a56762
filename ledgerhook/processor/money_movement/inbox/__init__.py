"""Incoming webhooks: stored once, then parsed into provider updates."""
