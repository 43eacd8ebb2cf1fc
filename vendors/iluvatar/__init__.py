"""Iluvatar's GPUs."""

__all__: list[str] = []
