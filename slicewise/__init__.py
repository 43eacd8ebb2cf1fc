"""The command line, and the wiring of each command."""

__path__.append(f"{__path__[0]}/_released")  # The paths of earlier releases, which our own code never uses.
