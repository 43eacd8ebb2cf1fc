"""Who of a gang must start together, and where they all fit."""
