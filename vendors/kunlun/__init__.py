"""Kunlunxin's XPUs: whole, or cut into halves or quarters."""

__all__: list[str] = []
