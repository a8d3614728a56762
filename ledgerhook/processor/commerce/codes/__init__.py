"""Gifts and access codes: bearer codes that grant one period of a plan."""
