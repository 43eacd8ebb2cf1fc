from deviceplugin.node.surveyor import Surveyor, log

__all__ = ["Surveyor", "log"]
