"""Wallet money paid out from the treasury."""
