"""Keeps agents durable: the repository in memory, the interface of a store, and the SQLite store."""
