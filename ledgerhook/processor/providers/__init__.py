"""Payment providers: their configuration, and one adapter per provider type."""
