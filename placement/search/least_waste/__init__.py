"""The arithmetic of the `least-waste` policy. `placement.search.waste` keeps its results."""

__all__: list[str] = []
