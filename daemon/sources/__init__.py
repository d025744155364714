"""Senders that do not speak tomd's own format."""
