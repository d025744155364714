"""A daemon that runs alone, and keeps its agents in a state folder."""
