"""Hardware instances, such as MIG's: made for a pod, and destroyed after it."""

__all__: list[str] = []
