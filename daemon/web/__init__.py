"""HTTP: health, metrics, the API and the live page."""
