"""NVIDIA's Multi-Process Service: the daemon's supervisor, and the agent's link to it."""
