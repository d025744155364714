"""AutoToM: Bayesian inference about an agent's mind from text, with a language model for the likelihoods.

The modules here are the goal filter, which updates a posterior over goals after each action. Start at
`particle_filter`. It gets its likelihoods from `token_likelihood` or `chat_likelihood`, whichever `backends` chooses.

The `questions` package answers questions about a story. The filter uses it only in `online_discovery`.
"""
