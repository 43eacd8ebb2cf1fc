"""The vocabulary that every part shares, and its annotation codecs. No I/O."""

__path__.append(f"{__path__[0]}/_released")  # The paths of earlier releases, which our own code never uses.
