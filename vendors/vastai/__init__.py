"""Vastai's accelerators."""

__all__: list[str] = []
