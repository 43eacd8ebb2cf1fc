"""Enflame's GCUs: whole, or cut into DRS slices."""

__all__: list[str] = []
