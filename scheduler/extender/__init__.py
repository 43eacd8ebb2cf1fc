"""kube-scheduler's calls, from their routes to their answers."""

from importlib import import_module

__all__ = ["Extender"]


def __getattr__(name: str) -> object:
    """The released names, loaded late: they are built on the modules in here."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module("scheduler._extender"), name)
