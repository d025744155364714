"""The offline tools: importing maps, simulating people, training a site's model, and evaluating it."""
