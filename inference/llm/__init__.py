"""Language models: a local one, and a client for OpenAI-compatible servers. Nothing here knows about minds."""
