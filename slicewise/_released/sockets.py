from slicewise.serving.sockets import listen

__all__ = ["listen"]
