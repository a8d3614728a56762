"""Reproducible checks: mutation tests (`make guards`) and fault injection (`make chaos`)."""
