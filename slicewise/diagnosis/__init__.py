"""Why a pod waits, and what is wrong with an installation."""

__all__: list[str] = []

__path__.append(f"{__path__[0]}/_released")  # The paths of earlier releases, which our own code never uses.
