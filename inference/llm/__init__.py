"""Language models: one that runs in this process, and a client for OpenAI-compatible servers.

This package scores and samples text, and knows nothing of goals or beliefs. `backends` opens a model, and `completer`
defines the interface that the local model and a server's `/completions` share.
"""
