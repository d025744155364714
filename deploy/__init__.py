"""Settings and the bundled campus."""
