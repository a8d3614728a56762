"""Infrastructure shared by the benchmark scenarios."""
