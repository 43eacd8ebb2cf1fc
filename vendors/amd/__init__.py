"""AMD's GPUs, shared by memory and by compute units."""

__all__: list[str] = []
