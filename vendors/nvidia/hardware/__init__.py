"""The cards themselves, real through NVML or emulated, and their health."""

__all__: list[str] = []
