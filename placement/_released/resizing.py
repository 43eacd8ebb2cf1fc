from scheduler.features.resize.planning import Resize, plan_resize

__all__ = ["Resize", "plan_resize"]
