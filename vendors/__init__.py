"""One subpackage per device family: a pure description, and a node driver."""

__path__.append(f"{__path__[0]}/_released")  # The paths of earlier releases, which our own code never uses.
