"""How cards and the driver's files get into a container: by NVIDIA's runtime, or by CDI."""

__all__: list[str] = []
