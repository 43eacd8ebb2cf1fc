"""Evicting idle pods, for the queues that ask for it."""
