from deviceplugin.node.usage.resizes import Resizes, log

__all__ = ["Resizes", "log"]
