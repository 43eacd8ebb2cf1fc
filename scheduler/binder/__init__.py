"""Taking a node's lock, and creating the Binding. Start reading at `binder.py`."""

from scheduler.binder.attempt import BindError
from scheduler.binder.binder import Binder, log

__all__ = ["BindError", "Binder", "log"]
