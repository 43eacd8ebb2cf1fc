"""From flags and files to settings."""

from importlib import import_module

__all__ = ["apply_device_config", "apply_node_config"]


def __getattr__(name: str) -> object:
    """The released names, loaded late: the other modules here must not cost the libraries that these need."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module("slicewise.config.files"), name)
