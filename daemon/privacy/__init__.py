"""Who may be followed and under what name, both for new events and for what is already stored."""
