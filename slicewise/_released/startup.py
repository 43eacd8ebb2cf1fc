from slicewise.serving.startup import log, start_up

__all__ = ["log", "start_up"]
