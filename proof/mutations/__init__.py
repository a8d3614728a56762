"""Mutation tests: remove each guard in a temporary copy, and require a named test to fail."""
