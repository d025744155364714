"""Answers questions about a mind: the AutoToM paper's model discovery and inverse planning, on any LLM back end."""
