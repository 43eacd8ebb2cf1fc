"""The annotations that the scheduler and the plugins write to each other, a module each."""

__all__: list[str] = []
