"""Persistence, jobs and HTTP, with no business rules."""
