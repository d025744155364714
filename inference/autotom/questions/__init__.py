"""Answers questions about what someone in a story believes, wants, prefers, feels or will do.

Start at `discovery.answer`. `query` reads the question. `roles` and `perception` turn the story into a `timeline`.
`discovery` searches the agent models that `structures` defines, from the `initial_model` on, and `inverse_planning`
computes the posterior under each one from its `conditionals`. The language model is reached through `call_cache`,
`scorers` and `prompts`.
"""
