"""Dynamic Resource Allocation: its objects, and what we read from and write to them."""

__all__: list[str] = []
