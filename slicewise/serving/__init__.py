"""What a long-running service needs: start-up, listeners, TLS and logs."""

from importlib import import_module

__all__ = ["Listener", "Tls", "log", "probe_routes"]


def __getattr__(name: str) -> object:
    """The released names, loaded late: the other modules here must not cost the libraries that these need."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module("slicewise.serving.listeners"), name)
