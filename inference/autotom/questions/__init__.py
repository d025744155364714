"""Answers questions about what someone in a story believes, wants, prefers, feels or will do.

Start at `discovery.answer`. `extraction` turns the question and the story into a query and a timeline. `discovery`
searches the agent models that `structures` defines, and `inverse_planning` computes the posterior under each one. The
language model is reached through `call_cache`, `scorers` and `prompts`.
"""
