"""Simulates people, for training, evaluation and the demo. It needs no package beyond those that serving does."""
