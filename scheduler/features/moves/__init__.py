"""Moving pods, one at a time, each to room that is held for it."""
