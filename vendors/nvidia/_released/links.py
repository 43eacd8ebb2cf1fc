from vendors.nvidia.hardware.links import read_links

__all__ = ["read_links"]
