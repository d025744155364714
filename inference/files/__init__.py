"""Reads tables, tracks and times from files as people save them."""
