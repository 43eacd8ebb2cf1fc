"""What the nodes and namespaces have, and what is taken of it."""

__all__: list[str] = []
