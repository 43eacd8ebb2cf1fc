"""One pod on many nodes: ruling them out, ranking them, and explaining a refusal."""

__all__: list[str] = []
