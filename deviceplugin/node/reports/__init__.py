"""What the agent writes to the API server, on its node and on its pods."""

__all__: list[str] = []
