"""The command line, and the wiring of each command."""
