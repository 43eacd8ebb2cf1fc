"""Cambricon MLUs."""

__all__: list[str] = []
