"""The kube-scheduler extender: its routes, binding and node handshakes."""

__path__.append(f"{__path__[0]}/_released")  # The paths of earlier releases, which our own code never uses.
