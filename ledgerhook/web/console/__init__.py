"""The operator console: server-rendered pages on top of the admin routes."""
