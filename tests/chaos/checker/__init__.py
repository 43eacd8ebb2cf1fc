"""Judges a cluster from its API objects and the plugins' replies. It shares no code with the product."""
