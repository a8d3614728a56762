"""Disputes: chargebacks and inquiries from a customer's bank."""
