"""The daemon's use of a language model: goals from actions, and answers to questions."""
