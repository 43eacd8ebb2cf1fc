from scheduler.service.gate import Gate, log

__all__ = ["Gate", "log"]
