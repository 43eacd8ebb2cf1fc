"""Jobs, and the one search for the pods that must leave so that a job fits."""

from importlib import import_module

__all__ = ["MAX_TRIED_SETS", "Cost", "Eviction", "Search", "cheapest_eviction"]


def __getattr__(name: str) -> object:
    """The released names, loaded late: they are built on the modules in here."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module("placement._victims"), name)
