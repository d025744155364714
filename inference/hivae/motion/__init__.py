"""The motion model: HiVAE for a people tracker's tracks, where nobody has a history and positions come many a second.

It reads a track's continuous recent motion, and the votes of the nearest tracks that the site was trained on. It keeps
no state between calls.
"""
