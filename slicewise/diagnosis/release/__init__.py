"""The doctor's checks of our Helm release, and of what it needs from the cluster."""

__all__: list[str] = []
