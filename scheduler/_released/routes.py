from scheduler.extender.routes import MAX_BODY_MIB, Args, extender_routes, log

__all__ = ["MAX_BODY_MIB", "Args", "extender_routes", "log"]
