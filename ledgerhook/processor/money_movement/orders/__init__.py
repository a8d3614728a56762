"""Orders, from creation to settlement."""
