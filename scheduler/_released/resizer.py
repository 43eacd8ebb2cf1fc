from scheduler.features.resize.resizer import Resizer, log

__all__ = ["Resizer", "log"]
