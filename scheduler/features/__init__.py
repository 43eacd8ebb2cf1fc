"""One folder a feature. None imports another."""

__all__: list[str] = []
