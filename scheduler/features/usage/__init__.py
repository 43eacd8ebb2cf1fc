"""Recording who holds what for how long."""
