"""Tracing with OpenTelemetry. Only `setup.py` and `contexts.py` are imported while it is off."""
