"""kube-scheduler's calls, from their routes to their answers."""

from scheduler.extender.extender import Extender

__all__ = ["Extender"]
