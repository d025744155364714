"""Scores the exported model beside the baselines."""
