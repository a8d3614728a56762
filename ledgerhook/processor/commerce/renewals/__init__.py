"""Automatic subscription renewal, with the customer's consent."""
