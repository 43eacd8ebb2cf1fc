from scheduler.line.waiting import WaitingPods, log

__all__ = ["WaitingPods", "log"]
