"""Installation-wide state: mode, maintenance and status."""
