"""Wiring, leadership and metrics."""

from scheduler.service.service import SchedulerService, log

__all__ = ["SchedulerService", "log"]
