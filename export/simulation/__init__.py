"""Simulated people. Needs nothing that serving does not, so the demo can use it."""
