"""Changing the size of a running pod's share."""

__all__: list[str] = []
