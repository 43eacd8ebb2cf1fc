"""Taking a node's lock, and creating the Binding."""

from scheduler.binder.binder import Binder, BindError, log

__all__ = ["BindError", "Binder", "log"]
