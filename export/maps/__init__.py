"""Turns a map into a site."""
