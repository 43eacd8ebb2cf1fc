"""What is wrong with an installation, and the cure."""

__all__: list[str] = []

__path__.append(f"{__path__[0]}/_released")  # The paths of earlier releases, which our own code never uses.
