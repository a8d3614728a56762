"""Value types and configuration."""
