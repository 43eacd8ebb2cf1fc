from deviceplugin.node.resizes import Resizes, log

__all__ = ["Resizes", "log"]
