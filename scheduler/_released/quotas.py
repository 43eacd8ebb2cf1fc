from scheduler.service.quotas import QuotaTracker, log

__all__ = ["QuotaTracker", "log"]
