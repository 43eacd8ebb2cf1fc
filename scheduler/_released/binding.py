from scheduler.binder.binding import binding_of, describe_plan

__all__ = ["binding_of", "describe_plan"]
