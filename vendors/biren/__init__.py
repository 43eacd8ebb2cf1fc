"""Biren's GPUs."""

__all__: list[str] = []
