"""AutoToM: goals from what an agent does and says, with a language model for the likelihoods."""
