"""Identical daemons that share the agents through NATS JetStream. docs/architecture.md has the theory of operation."""
