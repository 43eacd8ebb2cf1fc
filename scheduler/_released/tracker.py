from scheduler.service.tracker import NodeTracker, PodTracker, log

__all__ = ["NodeTracker", "PodTracker", "log"]
