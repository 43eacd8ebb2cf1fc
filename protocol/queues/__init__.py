"""The words of queues: the operator's file, what a pod says of itself, and the unit in which both are counted."""

__all__: list[str] = []
