"""Local installations, with a private PostgreSQL and Redis."""
