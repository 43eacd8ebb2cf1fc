"""What the agent knows, keeps and reports of its node."""

__all__: list[str] = []
