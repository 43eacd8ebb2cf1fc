"""Moore Threads' GPUs."""

__all__: list[str] = []
