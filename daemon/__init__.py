"""The long-running service around `GoalTracker`.

`service` starts its parts, and `pipeline` takes each event through them.
"""
