"""The report of a cluster as lines of text."""
