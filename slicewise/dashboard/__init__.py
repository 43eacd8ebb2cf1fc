"""The read-only live page."""
