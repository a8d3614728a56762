"""One module per provider type."""
