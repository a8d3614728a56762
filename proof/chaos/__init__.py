"""Fault injection: real processes under a seeded workload, checked against independent records."""
