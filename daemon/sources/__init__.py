"""Decodes messages into events, from tomd's own format and from other senders'."""
