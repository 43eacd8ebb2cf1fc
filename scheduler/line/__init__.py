"""The jobs that wait, the one evictor, and the protocols through which features take part."""

__all__: list[str] = []
