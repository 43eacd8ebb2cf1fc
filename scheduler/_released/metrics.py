from scheduler.service.metrics import metrics_routes

__all__ = ["metrics_routes"]
