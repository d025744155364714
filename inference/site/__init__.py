"""A site: its walking graph, its places, and the matching of positions to them."""
