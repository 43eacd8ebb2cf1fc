"""A module a command, imported only when it runs."""

__all__: list[str] = []
