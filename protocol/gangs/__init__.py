"""Pods that start together: how they say so, and what they ask for."""
