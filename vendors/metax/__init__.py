"""MetaX's GPUs: whole, or shared as sGPUs."""

__all__: list[str] = []
