from slicewise.serving.logs import start_logging

__all__ = ["start_logging"]
