"""Read-only queries across resource types, for troubleshooting."""
