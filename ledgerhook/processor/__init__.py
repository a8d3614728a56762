"""The domain logic: one package per concept, each with its rules, rows and routes."""
